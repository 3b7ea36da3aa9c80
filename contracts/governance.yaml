classifications: [public, internal, confidential]
default_classification: internal
access:
  confidential: [sales]
rules:
  gold_is_read: error

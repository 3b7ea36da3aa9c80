classifications: [public, internal, confidential]
default_classification: internal
access:
  internal: [sales, marketing]
  confidential: [sales]
rules:
  gold_is_read: error

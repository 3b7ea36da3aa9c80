load_from:
  - python_file:
      relative_path: contracts/definitions.py
      location_name: shop

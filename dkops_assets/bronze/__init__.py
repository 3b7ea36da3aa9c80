"""What is new in Landing, and how to read it."""

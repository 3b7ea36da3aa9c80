"""What comes before any format: copying a file, unpacking it, decoding it and cutting it into lines."""

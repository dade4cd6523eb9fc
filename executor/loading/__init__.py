"""Finding a checkpoint's files, and filling a network from them."""

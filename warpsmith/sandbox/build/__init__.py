"""From a candidate's `load_inline` calls to cached binaries. Nothing here imports torch or needs a GPU."""

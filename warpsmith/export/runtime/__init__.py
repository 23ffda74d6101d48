"""The files that every exported package carries as they are. They import only torch and each other."""

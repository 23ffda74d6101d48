"""A certified kernel as a package that needs only torch."""

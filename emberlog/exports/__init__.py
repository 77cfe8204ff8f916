"""The public names that live in sibling packages, where `lazy_loader` can't reach, grouped by what they load."""

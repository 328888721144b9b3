"""A directory's files as a dictionary from relative paths to bytes."""

import os


def write_tree(root, files):
    root.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def add_links(root):
    """To a tree that has a file "step". Returns what read_links gives."""
    links = {"last": "step", "-odd dir/it's $HOME": "../-odd dir/.//", "-": "no files/at all", "to -": "-"}
    (root / "no files/at all").mkdir(parents=True)
    for name, target in links.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).symlink_to(target)
    return links


def read_links(root):
    """Those that lead to something."""
    links = (path for path in root.rglob("*") if path.is_symlink() and path.exists())
    return {str(path.relative_to(root)): os.readlink(path) for path in links}


def read_tree(root):
    """Without tfsup's own files, and without links."""
    names = (path.relative_to(root) for path in root.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(name): (root / name).read_bytes() for name in names if name.parts[0] != ".tfsup"}

"""Gangs whose tasks each have a disk of their own: ./ckpt is ./disk-RANK, in a private mount namespace."""

from harness.process import free_port


def start_on_own_disks(tfsup, workdir, count, *arguments, **keywords):
    ports = [free_port() for _ in range(count)]
    workers = ",".join(f"127.0.0.1:{port}" for port in ports)
    tasks = []
    for rank, port in enumerate(ports):
        for name in ("ckpt", f"disk-{rank}"):
            (workdir / name).mkdir(exist_ok=True)
        wrapper = ["unshare", "--mount", "sh", "-c", f'mount --bind disk-{rank} ckpt && exec "$@"', "sh"]
        options = ["--workers", workers, "--port", port, "--health=off", "--checkpoint-dir", workdir / "ckpt"]
        tasks.append(tfsup.start(*options, *arguments, wrapper=wrapper, **keywords))
    return tasks

"""The calls that the default filter denies, hides and allows, as tests/programs/try_syscall.c takes them."""

import socket
import termios

HIGH_BITS = 0xDEAD << 32
CLONE_SIGHAND = 0x800  # invalid without CLONE_VM, so no process is made
NAMESPACE_FLAGS = [0x20000, 0x2000000, 0x4000000, 0x8000000, 0x10000000, 0x20000000, 0x40000000]


def calls(text):
    return text.split()


DENIED = {
    "kernel": calls("""init_module finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff acct
        iopl ioperm syslog vhangup quotactl quotactl_fd"""),
    "time-and-name": calls("settimeofday clock_settime sethostname setdomainname"),
    "mounts": calls("""mount umount2 pivot_root chroot fsopen fsconfig fsmount fspick move_mount open_tree
        mount_setattr"""),
    "namespaces": ["setns", "unshare", *(f"clone,{flag | CLONE_SIGHAND}" for flag in NAMESPACE_FLAGS)],
    "risky": calls("bpf userfaultfd add_key request_key keyctl open_by_handle_at fanotify_init"),
    "obsolete": calls(
        "uselib ustat sysfs _sysctl lookup_dcookie nfsservctl create_module get_kernel_syms query_module"
    ),
    "ioctl": [f"ioctl,-1,{high | code}" for code in (termios.TIOCSTI, termios.TIOCLINUX) for high in (0, HIGH_BITS)],
    "socket": [f"socket,{high | family}" for family in (socket.AF_ALG, socket.AF_VSOCK) for high in (0, HIGH_BITS)],
}
HIDDEN = calls("clone3 io_uring_setup io_uring_enter io_uring_register")
ALLOWED = [
    *calls("""memfd_create mmap pidfd_open pidfd_getfd get_mempolicy set_mempolicy mbind sched_setaffinity setrlimit
        prlimit64 fallocate move_pages migrate_pages madvise shmget shmat shmctl mlock mlock2 mlockall munlock
        epoll_create1 eventfd2 ptrace process_vm_readv process_vm_writev prctl perf_event_open arch_prctl getpid"""),
    f"clone,{CLONE_SIGHAND}",
    f"ioctl,-1,{termios.TIOCGWINSZ}",
    f"ioctl,-1,{termios.TIOCSTI | 0x46 << 24}",
    *(f"socket,{family:d},{socket.SOCK_DGRAM:d},0" for family in (socket.AF_UNIX, socket.AF_INET, socket.AF_NETLINK)),
]

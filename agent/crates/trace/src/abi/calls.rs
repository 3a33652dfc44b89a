# Each syscall's arguments, one letter each (see `ArgKind`), then its traits (see `Traits`).
# A name with /i386 applies to that ABI alone. Calls that are not listed have six arguments.
read:fpu:R write:fpu:W pread64:fpul:R pwrite64:fpul:W readv:fpi:R writev:fpi:W preadv:fpilx:R
pwritev:fpilx:W preadv2:fpilxx:R pwritev2:fpilxx:W sendfile:ffpu:Wn copy_file_range:fpfpux:W
splice:fpfpux:W tee:ffux:W vmsplice:fpux:W
open:sOM:o openat:dsOM:o openat2:dspu:o creat:so:o close:f close_range:iux:d lseek:flw
stat:sp lstat:sp fstat:fp newfstatat:dspA statx:dsAxp statfs:sp fstatfs:fp ustat:xp sysfs:ixx
access:sa faccessat:dsa faccessat2:dsaE readlink:spu readlinkat:dspu getcwd:pu:f chdir:s fchdir:f
chroot:s pivot_root:ss rename:ss renameat:dsds renameat2:dsdsx mkdir:so mkdirat:dso rmdir:s
link:ss linkat:dsdsA unlink:s unlinkat:dsU symlink:ss symlinkat:sds mknod:sox mknodat:dsox
chmod:so fchmod:fo fchmodat:dso fchmodat2:dsoA chown:sii lchown:sii fchown:fii fchownat:dsiiA
truncate:sl ftruncate:fl fallocate:fxll utime:sp utimes:sp futimesat:dsp utimensat:dspA umask:o
getdents:fpu getdents64:fpu fcntl:fcx flock:fL ioctl:fIx fsync:f fdatasync:f sync: syncfs:f
sync_file_range:fllx readahead:flu fadvise64:flli cachestat:fppx
dup:f dup2:ff dup3:ffX pipe:p:d pipe2:pX:d
setxattr:sppux lsetxattr:sppux fsetxattr:fppux getxattr:sppu lgetxattr:sppu fgetxattr:fppu
listxattr:spu llistxattr:spu flistxattr:fpu removexattr:sp lremovexattr:sp fremovexattr:fp
setxattrat:dsAppu getxattrat:dsAppu listxattrat:dsApu removexattrat:dsAp
file_getattr:dspuA file_setattr:dspuA name_to_handle_at:dsppA open_by_handle_at:fpO
mount:sspxp umount2:sx open_tree:dsx open_tree_attr:dsxpu move_mount:dsdsx fsopen:px:d
fsconfig:fippi fsmount:fxx fspick:dsx mount_setattr:dsApu statmount:ppux listmount:ppux
swapon:sx swapoff:s acct:s quotactl:xsip quotactl_fd:fxip uselib:s
inotify_init::d inotify_init1:X:d inotify_add_watch:fsx inotify_rm_watch:fi fanotify_init:xx:d
fanotify_mark:fxxdp
poll:pui:dw ppoll:puppu:dw select:ipppp:dw pselect6:ippppp:dw epoll_create:i:d epoll_create1:X:d
epoll_ctl:fefp epoll_wait:fpii:w epoll_pwait:fpiipu:w epoll_pwait2:fpippu:w eventfd:u:d
eventfd2:uX:d
timerfd_create:kX:d timerfd_settime:fxpp timerfd_gettime:fp memfd_create:px:d memfd_secret:x:d
userfaultfd:x:d io_setup:up:m io_destroy:x:m io_submit:xlp io_cancel:xpp io_getevents:xllpp:w
io_pgetevents:xllppp:w io_uring_setup:up:d io_uring_enter:fuuxpu:w io_uring_register:fupu
socket:DTi:n socketpair:DTip:n bind:fpi:n listen:fi:n connect:fpi:n accept:fpp:nw accept4:fppY:nw
sendto:fpugpi:Wn recvfrom:fpugpp:Rn sendmsg:fpg:Wn recvmsg:fpg:Rn
sendmmsg:fpug:Wnc recvmmsg:fpugp:Rnwc
shutdown:fi:n getsockname:fpp:n getpeername:fpp:n setsockopt:fvipi:n getsockopt:fvipp:n
mmap:puPmfx:ma munmap:pu:m mprotect:puP:m mremap:puuxp:ma brk:p:ma msync:pux:m mincore:pup:m
madvise:puV:m mlock:pu:m mlock2:pux:m munlock:pu:m mlockall:x:m munlockall::m mseal:pux:m
remap_file_pages:puPux:m mbind:puipux:m set_mempolicy:ipu:m get_mempolicy:ppupx:m
set_mempolicy_home_node:puix:m migrate_pages:iupp:m move_pages:iupppx:m pkey_mprotect:puPi:m
pkey_alloc:xx pkey_free:i map_shadow_stack:pux:ma membarrier:ixi process_madvise:fpuVx
process_mrelease:fx process_vm_readv:ipupux process_vm_writev:ipupux
clone:Cpppx:p clone3:pu:p fork::p vfork::p execve:spp:px execveat:dsppA:px exit:i:p exit_group:i:p
wait4:ipWp:pw waitid:iipWp:pw kill:iS:ps tkill:iS:ps tgkill:iiS:ps pidfd_open:ix:d
pidfd_send_signal:fSpx:ps pidfd_getfd:fix unshare:C setns:fC kcmp:iiixx ptrace:iixx
rt_sigaction:Sppu:s rt_sigprocmask:hppu:s rt_sigreturn::sr rt_sigpending:pu:s rt_sigsuspend:pu:sw
rt_sigtimedwait:pppu:sw rt_sigqueueinfo:iSp:ps rt_tgsigqueueinfo:iiSp:ps sigaltstack:pp:s pause::sw
signalfd:fpu:s signalfd4:fpuX:s restart_syscall::w
futex:pFippx:w futex_waitv:puxpk:w futex_wake:pxix futex_wait:pxxxpk:w futex_requeue:pxii
set_robust_list:pu get_robust_list:ipp set_tid_address:p rseq:puxx
shmget:xux:i shmat:ipx:ima shmdt:p:im shmctl:iip:i semget:xix:i semop:ipu:iw semtimedop:ipup:iw
semctl:iiix:i msgget:xx:i msgsnd:ipux:i msgrcv:ipulx:iw msgctl:iip:i mq_open:pOop:d mq_unlink:p
mq_timedsend:fpuup mq_timedreceive:fpupp:w mq_notify:fp mq_getsetattr:fpp
nanosleep:pp:z clock_nanosleep:kBpp:z clock_gettime:kp clock_settime:kp clock_getres:kp
clock_adjtime:kp gettimeofday:pp settimeofday:pp adjtimex:p time:p times:p alarm:u getitimer:ip
setitimer:ipp timer_create:kpp timer_settime:ixpp timer_gettime:ip timer_getoverrun:i timer_delete:i
getpid: getppid: gettid: getpgrp: getpgid:i setpgid:ii getsid:i setsid: getuid: geteuid: getgid:
getegid: setuid:i setgid:i setreuid:ii setregid:ii setresuid:iii setresgid:iii getresuid:ppp
getresgid:ppp setfsuid:i setfsgid:i getgroups:ip setgroups:ip capget:pp capset:pp
sched_yield: sched_setparam:ip sched_getparam:ip sched_setscheduler:iip sched_getscheduler:i
sched_get_priority_max:i sched_get_priority_min:i sched_rr_get_interval:ip sched_setaffinity:iup
sched_getaffinity:iup sched_setattr:ipx sched_getattr:ipux getpriority:ii setpriority:iii
ioprio_set:iii ioprio_get:ii getcpu:ppp getrlimit:rp setrlimit:rp prlimit64:irpp getrusage:ip
uname:p sysinfo:p syslog:ipi personality:x prctl:ixxxx arch_prctl:xx modify_ldt:ipu getrandom:pux
set_thread_area:p get_thread_area:p iopl:i ioperm:xxi vhangup: reboot:xxxp sethostname:pi
setdomainname:pi init_module:pup finit_module:fpx delete_module:px kexec_load:xupx
kexec_file_load:ffupx add_key:pppui request_key:pppi keyctl:ixxxx perf_event_open:piiix:d
seccomp:ixp bpf:ipu:d landlock_create_ruleset:pux:d landlock_add_rule:fipx landlock_restrict_self:fx
lsm_get_self_attr:uppx lsm_set_self_attr:upux lsm_list_modules:ppx uretprobe:

# i386 only, or with 64-bit values split over two registers.
waitpid:ipW:pw oldstat:sp oldlstat:sp oldfstat:fp stat64:sp lstat64:sp fstat64:fp fstatat64:dspA
statfs64:sup fstatfs64:fup _llseek:fuupw _newselect:ipppp:dw mmap2:puPmfx:ma mmap/i386:p:ma
select/i386:p:dw socketcall:ip:n ipc:ixxxpx:i umount:s nice:i stime:p readdir:fpu fcntl64:fcx
signal:Sp:s sigaction:Spp:s sigreturn::sr sigsuspend:xxx:sw sigpending:p:s sigprocmask:hpp:s
sgetmask::s ssetmask:x:s ugetrlimit:ip olduname:p oldolduname:p truncate64:suu ftruncate64:fuu
sendfile64:ffpu:Wn pread64/i386:fpuuu:R pwrite64/i386:fpuuu:W readahead/i386:fuuu
fadvise64/i386:fuuui fadvise64_64:fuuuui fallocate/i386:fxuuuu sync_file_range/i386:fuuuux
fanotify_mark/i386:fxxxdp

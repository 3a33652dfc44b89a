//! Programs whose right answer is known. Each prints what it did as lines of a word and numbers.

mod calls;
mod crossed;
mod descriptors;
mod ever_new;
mod facts;
mod locks;
#[cfg_attr(target_arch = "aarch64", path = "machine/arm64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "machine/x86_64.rs")]
mod machine;
mod odd_calls;
mod reasons;
mod requests;
mod scheduling;
mod stacks;
mod stalls;
mod support;
mod targets;
mod waits;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let number = |index: usize| arguments[index].parse::<u64>().expect("a number");
    match arguments.first().expect("a workload's name").as_str() {
        "loop" => calls::timed_loop(number(1)),
        "counted" => calls::counted(number(1), number(2)),
        "on-request" => calls::on_request(),
        "own-ids" => calls::own_ids(number(1)),
        "numbered" => calls::numbered(number(1)),
        "names" => calls::names(),
        "churn" => calls::churn(number(1)),
        "paced-writes" => calls::paced_writes(number(1), number(2)),
        "ever-new" => ever_new::serve(),
        "descriptors" => descriptors::names(number(1)),
        "addresses" => descriptors::addresses(),
        "peers" => descriptors::peers(),
        "crossed" => crossed::run(),
        "packets" => facts::packets(),
        "with-io-uring" => facts::with_io_uring(),
        "exec-at" => facts::exec_at(&arguments[1]),
        "messages" => facts::messages(),
        #[cfg(target_arch = "x86_64")]
        "int80" => machine::int80(),
        "signals" => odd_calls::signals(),
        "interrupted" => odd_calls::interrupted(),
        "seccomp" => odd_calls::seccomp(),
        "exec-from-thread" => odd_calls::exec_from_thread(),
        "exec-chain" => odd_calls::exec_chain(number(1)),
        "rename-exited" => odd_calls::rename_exited(),
        "naps" => calls::naps(number(1)),
        "bursts" => scheduling::bursts(number(1)),
        "forks" => odd_calls::forks(),
        "new-numbers" => odd_calls::new_numbers(),
        "paths" => odd_calls::paths(),
        "ping-pong" => scheduling::ping_pong(number(1)),
        "one-cpu" => scheduling::one_cpu(number(1)),
        "births" => scheduling::births(number(1)),
        "one-id" => scheduling::one_id(number(1)),
        "futexes" => scheduling::futexes(number(1)),
        "tcp" => scheduling::tcp(),
        "pipeline" => scheduling::pipeline(),
        "stalling-server" => scheduling::stalling_server(),
        "planted-stall" => stalls::planted(),
        "planted-locks" => stalls::locks(),
        "behind-a-sleeper" => stalls::behind_a_sleeper(),
        "sync-each-write" => stalls::sync_each_write(&arguments[1]),
        "compute" => calls::timed_work(number(1)),
        "sleepers" => waits::sleepers(),
        "busy" => waits::busy(number(1)),
        "request-shapes" => requests::shapes(),
        "request-oddities" => requests::oddities(),
        "closes" => requests::closes(number(1)),
        "holdups" => requests::holdups(),
        "garbage" => stacks::garbage(),
        "jit" => stacks::jit(),
        "planted" => locks::planted(number(1)),
        "lock-kinds" => locks::kinds(),
        "deadlock" => locks::deadlock(number(1)),
        "long-wait" => locks::long_wait(),
        "uncontended" => locks::uncontended(number(1)),
        "contended" => locks::contended(number(1)),
        "known-io" => targets::known_io(),
        "tiny-writes" => targets::tiny_writes(),
        "family" => targets::family(),
        "shop" => targets::shop(),
        "hold-locks" => reasons::hold_locks(),
        "hold-other-byte" => reasons::hold_other_byte(),
        "want-locks" => reasons::want_locks(),
        "crowd-disk" => reasons::crowd_disk(&arguments[1]),
        "plant" => reasons::plant(&arguments[1], &arguments[2]),
        "spin" => support::spin(number(1)),
        other => panic!("no workload is called {other}"),
    }
}

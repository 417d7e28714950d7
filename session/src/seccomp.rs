//! The seccomp filters that this process has installed, and the threads to which each applies.
//!
//! A filter lists the system calls of its program, and may end the process for one of the client's.
//! So the client runs a copy of each filter on a call before making it, and does without the call if
//! it is refused. The filter in the kernel stays as the program wrote it.

use std::cell::Cell;
use std::ffi::c_long;
use std::iter::successors;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::sock_filter;
use rustix::fs::{CWD, Mode, OFlags};

use crate::Errno;

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

/// Whether any thread has a filter. It saves most programs a thread-local lookup.
static HAS_ANY: AtomicBool = AtomicBool::new(false);
static HAS_UNSEEN: AtomicBool = AtomicBool::new(false);
/// The filters that were installed for all threads. It is a linked list, so that signal handlers and forked
/// children can read it without a lock.
static FIRST_FOR_ALL: OnceLock<&Filter> = OnceLock::new();

thread_local! {
    /// The last filter that was installed for this thread and its descendants alone.
    static OWN: Cell<Option<&'static Filter>> = const { Cell::new(None) };
}

/// As in the kernel, a filter stands for itself and all that its thread had before.
pub struct Filter {
    program: Box<[sock_filter]>,
    earlier: Option<&'static Filter>,
    next_for_all: OnceLock<&'static Filter>,
}

/// `struct seccomp_data`, as the words that a filter loads.
type Data = [u32; 16];

impl Filter {
    /// Call this before the filter is installed, since it allocates.
    pub fn copy(program: &[sock_filter]) -> Box<Self> {
        Box::new(Self { program: program.into(), earlier: latest(), next_for_all: OnceLock::new() })
    }

    /// Call this once the kernel has accepted the filter. It then applies to every thread.
    pub fn apply_to_all(&'static self) {
        HAS_ANY.store(true, Relaxed);
        let mut place = &FIRST_FOR_ALL;
        while place.set(self).is_err() {
            place = &place.wait().next_for_all;
        }
    }

    /// Call this in the thread that has installed the filter, and in each thread that inherits it.
    pub fn apply_to_thread(&'static self) {
        HAS_ANY.store(true, Relaxed);
        OWN.set(Some(self));
    }

    fn with_earlier(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |filter| filter.earlier)
    }

    /// Whether [`check`] will pass this call once the filter is installed.
    pub fn allows(&self, number: c_long, arguments: &[usize]) -> bool {
        check_from(self, &data(number, arguments)).is_ok()
    }

    /// Runs the classic BPF program. Gives `None` where the kernel's verdict would be to kill.
    fn run(&self, data: &Data) -> Option<u32> {
        use libc::*;
        const BPF_A: u32 = 0x10;
        const BPF_TXA: u32 = 0x80;
        let (mut a, mut x, mut memory, mut pc) = (0u32, 0u32, [0; BPF_MEMWORDS as usize], 0);
        loop {
            let &sock_filter { code, jt, jf, k } = self.program.get(pc)?;
            let code = u32::from(code);
            let (class, operation) = (code & 0x07, code & 0xf0);
            let operand = if code & BPF_X == 0 { k } else { x };
            pc += 1;
            match class {
                BPF_LD | BPF_LDX => {
                    *(if class == BPF_LD { &mut a } else { &mut x }) = match code & 0xe0 {
                        BPF_ABS => *data.get(k as usize / 4)?,
                        BPF_MEM => *memory.get(k as usize)?,
                        BPF_LEN => size_of::<Data>() as u32,
                        _ => k,
                    }
                }
                BPF_ST => *memory.get_mut(k as usize)? = a,
                BPF_STX => *memory.get_mut(k as usize)? = x,
                BPF_ALU => a = calculate(operation, a, operand)?,
                BPF_JMP if operation == BPF_JA => pc += k as usize,
                BPF_JMP => pc += usize::from(if holds(operation, a, operand)? { jt } else { jf }),
                BPF_RET => return Some(if code & BPF_A == 0 { k } else { a }),
                _ if code & BPF_TXA == 0 => x = a,
                _ => a = x,
            }
        }
    }
}

fn calculate(operation: u32, a: u32, operand: u32) -> Option<u32> {
    Some(match operation {
        libc::BPF_ADD => a.wrapping_add(operand),
        libc::BPF_SUB => a.wrapping_sub(operand),
        libc::BPF_MUL => a.wrapping_mul(operand),
        libc::BPF_DIV => a.checked_div(operand)?,
        libc::BPF_OR => a | operand,
        libc::BPF_AND => a & operand,
        libc::BPF_XOR => a ^ operand,
        libc::BPF_LSH => a.wrapping_shl(operand),
        libc::BPF_RSH => a.wrapping_shr(operand),
        libc::BPF_NEG => a.wrapping_neg(),
        _ => return None,
    })
}

fn holds(comparison: u32, a: u32, operand: u32) -> Option<bool> {
    Some(match comparison {
        libc::BPF_JEQ => a == operand,
        libc::BPF_JGT => a > operand,
        libc::BPF_JGE => a >= operand,
        libc::BPF_JSET => a & operand != 0,
        _ => return None,
    })
}

fn data(number: c_long, arguments: &[usize]) -> Data {
    let mut data = Data::default();
    (data[0], data[1]) = (number as u32, AUDIT_ARCH_X86_64);
    for (words, &argument) in data[4..].chunks_mut(2).zip(arguments) {
        words.copy_from_slice(&[argument as u32, (argument as u64 >> 32) as u32]);
    }
    data
}

/// The calling thread's newest filter.
#[inline]
fn latest() -> Option<&'static Filter> {
    HAS_ANY.load(Relaxed).then(find_latest).flatten()
}

/// seccomp(2): a filter is installed for all only if it extends each thread's own. So of a thread's two
/// chains, the longer includes the other.
#[cold]
fn find_latest() -> Option<&'static Filter> {
    let for_all =
        successors(FIRST_FOR_ALL.get(), |filter| filter.next_for_all.get()).last().copied();
    for_all.into_iter().chain(OWN.get()).max_by_key(|filter| filter.with_earlier().count())
}

/// The filter that a thread must [apply](Filter::apply_to_thread) if this one starts it.
pub fn inheritable() -> Option<&'static Filter> {
    OWN.get()
}

#[inline]
pub fn has_filter() -> bool {
    latest().is_some()
}

/// Whether the process has a filter of which there is no copy, such as systemd's or Docker's.
pub fn has_unseen_filter() -> bool {
    HAS_UNSEEN.load(Relaxed)
}

/// It reads `/proc`, because a filter that let the program be loaded allows that, but may forbid `prctl`.
pub fn look_for_unseen_filter() {
    let read = || {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let file =
            rustix::fs::openat(CWD, c"/proc/thread-self/status", flags, Mode::empty()).ok()?;
        let mut status = vec![0; 1 << 14];
        let len = rustix::io::read(file, &mut status[..]).ok()?;
        Some(String::from_utf8_lossy(&status[..len]).contains("\nSeccomp:\t2"))
    };
    if !has_filter() && read() == Some(true) {
        HAS_UNSEEN.store(true, Relaxed);
    }
}

/// Fails if a filter refuses this system call: with the filter's errno, or with `EPERM` if the call
/// would end the process. Arguments that are left out count as 0.
#[inline]
pub fn check(number: c_long, arguments: &[usize]) -> Result<(), Errno> {
    latest().map_or(Ok(()), |latest| check_from(latest, &data(number, arguments)))
}

/// Whether [`check`] passes each of these calls, when given no arguments.
#[inline]
pub fn allows(numbers: &[c_long]) -> bool {
    numbers.iter().all(|&number| check(number, &[]).is_ok())
}

#[cold]
fn check_from(latest: &Filter, data: &Data) -> Result<(), Errno> {
    let filters = latest.with_earlier();
    let verdicts = filters.map(|filter| filter.run(data).unwrap_or(libc::SECCOMP_RET_KILL_THREAD));
    // seccomp(2): the action with the highest precedence wins, and of those the latest filter's.
    let action = |verdict: u32| verdict & libc::SECCOMP_RET_ACTION_FULL;
    let verdict = verdicts.min_by_key(|&it| action(it) as i32).unwrap_or(libc::SECCOMP_RET_ALLOW);
    match action(verdict) {
        libc::SECCOMP_RET_ERRNO => {
            let errno = (verdict & libc::SECCOMP_RET_DATA).clamp(1, 4095);
            Err(Errno::from_raw_os_error(errno as i32))
        }
        action if action as i32 > libc::SECCOMP_RET_ERRNO as i32 => Ok(()),
        _ => Err(Errno::PERM),
    }
}

#[cfg(test)]
mod tests {
    use libc::*;

    use super::{Errno, Filter, check_from, data};

    fn filter(steps: &[(u32, u32, u8, u8)]) -> Box<Filter> {
        let step =
            |&(code, k, jt, jf): &(u32, u32, u8, u8)| sock_filter { code: code as u16, jt, jf, k };
        Filter::copy(&steps.iter().map(step).collect::<Vec<_>>())
    }

    #[test]
    fn a_filter_sees_both_halves_of_an_argument() {
        let filter = filter(&[
            (BPF_LD | BPF_ABS, 28, 0, 0),
            (BPF_ST, 3, 0, 0),
            (BPF_LD | BPF_ABS, 24, 0, 0),
            (BPF_ALU | BPF_AND, 0xf, 0, 0),
            (BPF_LDX | BPF_MEM, 3, 0, 0),
            (BPF_JMP | BPF_JGT | BPF_X, 0, 0, 1),
            (BPF_RET, SECCOMP_RET_LOG, 0, 0),
            (BPF_RET, SECCOMP_RET_KILL_PROCESS, 0, 0),
        ]);
        let check = |argument| check_from(&filter, &data(SYS_fcntl, &[0, argument]));
        assert_eq!(check(2 << 32 | 0x13), Ok(()));
        assert_eq!(check(3 << 32 | 0x13), Err(Errno::PERM));
    }

    #[test]
    fn the_strictest_of_several_filters_decides() {
        let on = |number: c_long, verdict| {
            filter(&[
                (BPF_LD | BPF_ABS, 0, 0, 0),
                (BPF_JMP | BPF_JGE, number as u32, 0, 1),
                (BPF_RET, verdict, 0, 0),
                (BPF_RET, SECCOMP_RET_ALLOW, 0, 0),
            ])
        };
        let mut last = on(SYS_write, SECCOMP_RET_ERRNO | EACCES as u32);
        last.earlier = Some(Box::leak(on(SYS_open, SECCOMP_RET_TRAP)));
        let verdicts = [SYS_read, SYS_write, SYS_open].map(|it| check_from(&last, &data(it, &[])));
        assert_eq!(verdicts, [Ok(()), Err(Errno::ACCESS), Err(Errno::PERM)]);
    }
}

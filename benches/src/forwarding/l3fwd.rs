//! The builds of DPDK's l3fwd that `L3FWD` names, on each kind of memory that the machine has.

use std::fs;
use std::path::PathBuf;

use fastsock_tests::number_after;

/// The hugepages that one l3fwd needs for a full table and its frames.
const HUGE_MIB: f64 = 768.0;

pub(super) struct L3fwd {
    pub program: PathBuf,
    pub has_hugepages: bool,
}

impl L3fwd {
    pub(super) fn all() -> Vec<Self> {
        let paths = std::env::var_os("L3FWD").unwrap_or_default();
        let programs = std::env::split_paths(&paths).filter(|it| !it.as_os_str().is_empty());
        let memory = fs::read_to_string("/proc/meminfo").expect("/proc is mounted");
        let [pages, kib] = ["HugePages_Free:", "Hugepagesize:"].map(|it| number_after(it, &memory));
        let (mut all, mut free) = (Vec::new(), pages * kib / 1024.0);
        for path in programs {
            let program = std::path::absolute(&path).ok().filter(|it| it.is_file());
            let program = program.unwrap_or_else(|| {
                panic!(
                    "{} is no file: give L3FWD l3fwd's binaries, with colons between",
                    path.display()
                )
            });
            all.push(Self { program: program.clone(), has_hugepages: false });
            free -= HUGE_MIB;
            if free >= 0.0 {
                all.push(Self { program, has_hugepages: true });
            } else {
                eprintln!(
                    "{} is not tried on hugepages: it needs {HUGE_MIB} MiB free, so raise vm.nr_hugepages",
                    program.display()
                );
            }
        }
        all
    }
}

impl std::fmt::Display for L3fwd {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let name = self.program.file_name().unwrap_or_default().display();
        write!(formatter, "{name}{}", if self.has_hugepages { " on hugepages" } else { "" })
    }
}

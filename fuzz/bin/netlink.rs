#![no_main]
libfuzzer_sys::fuzz_target!(|input| fastsock_fuzz::netlink(input));

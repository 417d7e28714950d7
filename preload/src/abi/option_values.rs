//! Conversion between the C forms of socket options and the single integer that a session stores
//! for each.

use std::ffi::c_int;

use fastsock_session::shared::{Opt, OptionValues};
use fastsock_session::{Congestion, Errno};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The size of the longest value, which is that of `SO_MEMINFO`.
const LONGEST: usize = 36;
/// Linux's `TCP_CA_NAME_MAX`.
const NAME_LEN: usize = 16;

pub(crate) struct Value {
    bytes: [u8; LONGEST],
    len: usize,
}

impl Value {
    pub(crate) fn of(value: &(impl IntoBytes + Immutable + ?Sized)) -> Self {
        let (mut bytes, len) = ([0; LONGEST], size_of_val(value));
        bytes[..len].copy_from_slice(value.as_bytes());
        Self { bytes, len }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

pub(crate) fn encode(options: &OptionValues, option: Opt) -> Value {
    let value = options.get(option);
    match option {
        Opt::Linger => Value::of(&[c_int::from(value >= 0), options.get(Opt::LastLinger)]),
        Opt::MaxPacingRate => Value::of(&options.max_pacing_rate()),
        // An `ip_mreqn`, and a `so_timestamping`.
        Opt::MulticastSource => Value::of(&[0, value, options.get(Opt::MulticastInterface)]),
        Opt::Timestamping => Value::of(&[value, 0]),
        Opt::ReceiveTimeout | Opt::SendTimeout => {
            Value::of(&[value / 1000, value % 1000 * 1000].map(i64::from))
        }
        Opt::Congestion => Value { len: NAME_LEN, ..Value::of(Congestion::numbered(value).name()) },
        _ => Value::of(&value),
    }
}

/// The value at the start of `bytes`, which must be long enough.
pub(crate) fn front<T: FromBytes>(bytes: &[u8]) -> Result<T, Errno> {
    T::read_from_prefix(bytes).map(|(value, _)| value).map_err(|_| Errno::INVAL)
}

pub(crate) fn decode(option: Opt, bytes: &[u8]) -> Result<i32, Errno> {
    match option {
        Opt::Linger => match front::<[c_int; 2]>(bytes)? {
            [0, _] => Ok(-1),
            [_, seconds] => Ok(if seconds < 0 { i32::MAX } else { seconds }),
        },
        Opt::ReceiveTimeout | Opt::SendTimeout => match front::<[i64; 2]>(bytes)? {
            [_, microseconds] if !(0..1_000_000).contains(&microseconds) => Err(Errno::DOM),
            // With a negative timeout Linux does not wait at all. One millisecond is the closest
            // value.
            [..0, _] => Ok(1),
            [seconds, microseconds] => {
                let milliseconds =
                    seconds.saturating_mul(1000).saturating_add((microseconds + 999) / 1000);
                Ok(milliseconds.try_into().unwrap_or(i32::MAX))
            }
        },
        Opt::Congestion
        | Opt::Ttl
        | Opt::MulticastTtl
        | Opt::MulticastLoop
        | Opt::MulticastAll
        | Opt::FreeBind
        | Opt::Transparent
            if bytes.is_empty() =>
        {
            Err(Errno::INVAL)
        }
        Opt::Congestion => {
            let name = bytes.split(|&byte| byte == 0).next();
            let known = Congestion::ALL.into_iter().find(|it| Some(it.name().as_bytes()) == name);
            known.map(|algorithm| algorithm as i32).ok_or(Errno::NOENT)
        }
        // ip(7): IP-level options also accept a single byte.
        _ if option.level_and_name().0 == libc::IPPROTO_IP && bytes.len() < size_of::<c_int>() => {
            Ok(bytes.first().map_or(0, |&byte| byte.into()))
        }
        _ => front(bytes),
    }
}

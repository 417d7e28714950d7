//! A rule's test of an ICMP message's type and code, and their names, which are those of nftables.

use std::fmt;

use crate::net::ip;
use crate::util::lines::expected;

type Names = &'static [(&'static str, u8)];

/// The names that one IP version's ICMP has.
struct Vocabulary {
    types: Names,
    /// The type of Destination Unreachable, and its codes.
    unreachable: (u8, Names),
}

/// RFC 792, RFC 950, RFC 1256 and RFC 1812.
const ICMP: Vocabulary = Vocabulary {
    types: &[
        ("echo-reply", 0),
        ("destination-unreachable", 3),
        ("source-quench", 4),
        ("redirect", 5),
        ("echo-request", 8),
        ("router-advertisement", 9),
        ("router-solicitation", 10),
        ("time-exceeded", 11),
        ("parameter-problem", 12),
        ("timestamp-request", 13),
        ("timestamp-reply", 14),
        ("address-mask-request", 17),
        ("address-mask-reply", 18),
    ],
    unreachable: (
        3,
        &[
            ("net-unreachable", 0),
            ("host-unreachable", 1),
            ("prot-unreachable", 2),
            ("port-unreachable", 3),
            ("frag-needed", 4),
            ("net-prohibited", 9),
            ("host-prohibited", 10),
            ("admin-prohibited", 13),
        ],
    ),
};

/// RFC 4443, RFC 2710, RFC 3810 and RFC 4861.
const ICMPV6: Vocabulary = Vocabulary {
    types: &[
        ("destination-unreachable", 1),
        ("packet-too-big", 2),
        ("time-exceeded", 3),
        ("parameter-problem", 4),
        ("echo-request", 128),
        ("echo-reply", 129),
        ("mld-listener-query", 130),
        ("mld-listener-report", 131),
        ("mld-listener-done", 132),
        ("nd-router-solicit", 133),
        ("nd-router-advert", 134),
        ("nd-neighbor-solicit", 135),
        ("nd-neighbor-advert", 136),
        ("nd-redirect", 137),
        ("mld2-listener-report", 143),
    ],
    unreachable: (
        1,
        &[
            ("no-route", 0),
            ("admin-prohibited", 1),
            ("addr-unreachable", 3),
            ("port-unreachable", 4),
            ("policy-fail", 5),
            ("reject-route", 6),
        ],
    ),
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct IcmpMatch {
    is_ipv6: bool,
    kind: u8,
    /// `None` matches any code.
    code: Option<u8>,
}

impl IcmpMatch {
    /// Parses the word after `type`, in a rule for `protocol`.
    pub(super) fn of_type(protocol: Option<u8>, word: Option<&str>) -> Result<Self, String> {
        let Some(protocol @ (ip::ICMP | ip::ICMPV6)) = protocol else {
            return Err("only ICMP has types: put `icmp` or `icmpv6` after the action".into());
        };
        let any = Self { is_ipv6: protocol == ip::ICMPV6, kind: 0, code: None };
        Ok(Self { kind: number("type", any.vocabulary().types, word)?, ..any })
    }

    /// Parses the word after `code`.
    pub(super) fn with_code(self, word: Option<&str>) -> Result<Self, String> {
        Ok(Self { code: Some(number("code", self.codes(), word)?), ..self })
    }

    #[inline]
    pub(super) fn matches(self, [kind, code]: [u8; 2]) -> bool {
        kind == self.kind && self.code.is_none_or(|own| own == code)
    }

    /// As one word, for a column of a table.
    pub(super) fn brief(self) -> String {
        let kind = name(self.vocabulary().types, self.kind);
        self.code.map_or(kind.clone(), |code| format!("{kind}/{}", name(self.codes(), code)))
    }

    fn vocabulary(self) -> &'static Vocabulary {
        if self.is_ipv6 { &ICMPV6 } else { &ICMP }
    }

    fn codes(self) -> Names {
        let (unreachable, codes) = self.vocabulary().unreachable;
        if self.kind == unreachable { codes } else { &[] }
    }
}

impl fmt::Display for IcmpMatch {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "type {}", name(self.vocabulary().types, self.kind))?;
        self.code.map_or(Ok(()), |code| write!(formatter, " code {}", name(self.codes(), code)))
    }
}

fn number(what: &str, names: Names, word: Option<&str>) -> Result<u8, String> {
    let named = names.iter().find(|(name, _)| Some(*name) == word).map(|(_, number)| *number);
    named.or_else(|| word?.parse().ok()).ok_or_else(|| {
        let names: String = names.iter().map(|(name, _)| format!("{name}, ")).collect();
        expected(&format!("a {what} ({names}0 to 255)"), word)
    })
}

fn name(names: Names, number: u8) -> String {
    let named = names.iter().find(|(_, known)| *known == number);
    named.map_or_else(|| number.to_string(), |(name, _)| (*name).to_owned())
}

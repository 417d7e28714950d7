//! What the doctor has found, and how it is shown.

use fastsock_dpdk::Error;

#[derive(Clone, Copy, PartialEq)]
enum Level {
    Ok,
    /// Nothing is wrong with the machine, but the user may not expect this.
    Note,
    /// The daemon will run, but not as well as it could.
    Warning,
    /// The daemon will not run.
    Problem,
}

struct Finding {
    level: Level,
    topic: &'static str,
    fact: String,
    remedy: Option<String>,
}

#[derive(Default)]
pub(super) struct Findings(Vec<Finding>);

impl Findings {
    pub(super) fn ok(&mut self, topic: &'static str, fact: String) {
        self.0.push(Finding { level: Level::Ok, topic, fact, remedy: None });
    }

    pub(super) fn note(&mut self, topic: &'static str, fault: Error) {
        self.fault(Level::Note, topic, fault);
    }

    pub(super) fn warning(&mut self, topic: &'static str, fault: Error) {
        self.fault(Level::Warning, topic, fault);
    }

    pub(super) fn problem(&mut self, topic: &'static str, fault: Error) {
        self.fault(Level::Problem, topic, fault);
    }

    /// Records each fault as a problem, or `fact` as fine if there is none.
    pub(super) fn verdict(
        &mut self,
        topic: &'static str,
        faults: impl IntoIterator<Item = Error>,
        fact: String,
    ) {
        let mut faults = faults.into_iter().peekable();
        if faults.peek().is_none() {
            self.ok(topic, fact);
        }
        faults.for_each(|fault| self.problem(topic, fault));
    }

    fn fault(&mut self, level: Level, topic: &'static str, Error { cause, remedy }: Error) {
        if !self.0.iter().any(|known| known.fact == cause) {
            self.0.push(Finding { level, topic, fact: cause, remedy: Some(remedy) });
        }
    }

    pub(super) fn has_problem(&self) -> bool {
        self.0.iter().any(|finding| finding.level == Level::Problem)
    }

    pub(super) fn text(&self, subject: &str) -> String {
        let mut text = String::new();
        let mut line = |level: &str, topic: &str, words: &str| {
            text += &format!("{level:9}{topic:11}{}\n", words.replace(char::is_control, " "));
        };
        for finding in &self.0 {
            let level = match finding.level {
                Level::Ok => "ok",
                Level::Note => "note",
                Level::Warning => "warning",
                Level::Problem => "PROBLEM",
            };
            line(level, finding.topic, &finding.fact);
            finding.remedy.iter().for_each(|remedy| line("", "", &format!("-> {remedy}")));
        }
        if self.has_problem() {
            text + &format!("\nMend each problem before you start {subject}.\n")
        } else {
            text + &format!("\nNothing was found that would stop {subject}.\n")
        }
    }
}

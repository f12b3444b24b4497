//! `--live`, in a real terminal.

use wirepace_tests::{B, Faults, Host, Rig, Scratch, wait_until};

/// A tmux server of the test's own.
struct Terminal<'a> {
    host: &'a Host,
    scratch: Scratch,
}

impl<'a> Terminal<'a> {
    /// Afterwards it prints the exit status, and whether the terminal's settings are as they were.
    fn running(host: &'a Host, command: &str) -> Self {
        let terminal = Self { host, scratch: Scratch::default() };
        let script = terminal.scratch.path("script");
        let ending = r#"status=$?; [ "$(stty -g)" = "$before" ] && echo "ended with $status, restored"; read line"#;
        std::fs::write(&script, format!("before=$(stty -g)\n{command}\n{ending}\n")).unwrap();
        terminal.tmux(&format!("-u -f /dev/null new-session -d -x 120 -y 40 sh {script}"));
        terminal
    }

    fn tmux(&self, arguments: &str) -> String {
        self.host.sh(&format!("tmux -S {} {arguments}", self.scratch.path("socket")))
    }

    /// The screen, once it shows something of which `holds` is true.
    #[track_caller]
    fn when(&self, holds: impl Fn(&str) -> bool) -> String {
        let mut screen = String::new();
        wait_until("the screen is as expected", || {
            screen = self.tmux("capture-pane -p");
            assert!(holds(&screen) || !screen.contains("ended with"), "{screen}");
            holds(&screen)
        });
        screen
    }

    fn is_taken_over(&self) -> bool {
        self.tmux("display -p '#{alternate_on} #{cursor_flag}'").trim() != "0 1"
    }

    fn has_colour(&self) -> bool {
        let screen = self.tmux("capture-pane -p -e");
        screen.contains("[38;5;") || screen.contains("[36m")
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.host.spawn(&format!("tmux -S {} kill-server", self.scratch.path("socket"))).finish();
    }
}

/// The `lost` column of a flow's row.
fn lost<'a>(screen: &'a str, flow: &str) -> Option<&'a str> {
    screen.lines().find(|line| line.starts_with(flow))?.split_whitespace().nth(4)
}

#[test]
fn it_shows_each_flow_and_gives_the_terminal_back_with_the_results() {
    let rig = Rig::faulty(Faults { drop: vec![10, 11, 30], ..Faults::default() });
    let command = format!(
        "NO_COLOR= \"$WIREPACE\" run {B} --bidir --size 1000 --rate 200pps --time 140s --interval 100ms --live"
    );
    let terminal = Terminal::running(&rig.a, &command);
    terminal.when(|screen| {
        ["forward", "reverse"]
            .iter()
            .all(|flow| lost(screen, flow) == Some("3") && screen.contains(&format!("┌ {flow} ")))
            && screen.matches("delay in the last 10 intervals").count() == 2
    });
    assert!(terminal.is_taken_over() && terminal.has_colour());

    // With room for one panel, the keys choose whose it is.
    terminal.tmux("resize-window -x 8 -y 3");
    terminal.when(|screen| screen.lines().last() == Some("↑↓ choos"));
    terminal.tmux("resize-window -x 60 -y 20");
    terminal.when(|screen| screen.contains("┌ forward ") && !screen.contains("┌ reverse "));
    terminal.tmux("send-keys Down");
    terminal.when(|screen| screen.contains("┌ reverse "));

    terminal.tmux("send-keys C-c");
    terminal.when(|screen| screen.contains("ended with 130, restored"));
    let printed = terminal.tmux("capture-pane -p -J -S -");
    assert!(
        !terminal.is_taken_over() && printed.contains("3 on the path") && printed.contains("\ninterrupted: "),
        "{printed}"
    );
}

#[test]
fn it_obeys_no_color_and_q_stops_tcp() {
    let host = Host::default();
    let terminal =
        Terminal::running(&host, "NO_COLOR=1 \"$WIREPACE\" tcp --lab --rate 10M --time 140s --interval 100ms --live");
    terminal.when(|screen| screen.contains("cwnd") && screen.contains('█'));
    assert!(!terminal.has_colour());
    terminal.tmux("send-keys q");
    terminal.when(|screen| screen.contains("ended with 130, restored"));
}

#[test]
fn an_experiments_results_and_an_error_outlast_it() {
    let host = Host::default();
    for (arguments, words) in [
        ("latency --lab --sizes 64,1472 --count 20", ["intercept", "ended with 0, restored"]),
        ("run 127.0.0.1", ["error: no server is listening", "ended with 3, restored"]),
    ] {
        let terminal = Terminal::running(&host, &format!("\"$WIREPACE\" {arguments} --live"));
        let screen = terminal.when(|screen| screen.contains(words[1]));
        assert!(screen.contains(words[0]) && !terminal.is_taken_over(), "{screen}");
    }
}

#[test]
fn it_needs_a_terminal_and_plain_lines_have_no_escapes() {
    let host = Host::default();
    let refused = host.spawn("\"$WIREPACE\" run --lab --live").finish();
    assert!(refused.status == Some(2) && refused.err.contains("--live needs a terminal"), "{refused:?}");
    host.run("run --lab --live").assert_refused(2, &["--live", "--json"]);
    let plain = host.sh("\"$WIREPACE\" run --lab --rate 1000pps --count 20 2>&1");
    assert!(plain.contains("20 packets") && !plain.contains('\u{1b}'), "{plain}");
}

#[test]
fn a_run_whose_terminal_has_gone_ends_and_keeps_its_results() {
    let (host, scratch) = (Host::default(), Scratch::default());
    let command = format!(
        "\"$WIREPACE\" run --lab --rate 100pps --time 10min --interval 100ms --live --output {}",
        scratch.path("run")
    );
    let terminal = Terminal::running(&host, &command);
    scratch.await_intervals("run", 2);
    terminal.tmux("respawn-pane -k cat");
    wait_until("the run has ended", || !scratch.records("run", "end").is_empty());
    assert_eq!(scratch.records("run", "result")[0]["result"]["verdict"], "interrupted");
}

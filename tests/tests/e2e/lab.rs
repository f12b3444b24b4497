//! The lab's delay line.

use wirepace_tests::{Host, number};

#[test]
fn the_lab_has_the_delay_and_the_loss_that_were_asked_for() {
    let command = "run --lab --lab-delay 20ms --lab-loss 5% --size 500 --rate 4000pps --count 2000 --wait 500ms";
    let flow = Host::current().run(command).trial()["flows"][0].take();
    // Five standard deviations of the binomial count.
    assert!((number(&flow, "lost.total") - 100.0).abs() < 49.0, "{flow}");
    assert!((10e6..12e6).contains(&number(&flow, "delay_ns.min")), "{flow}");
}

#[test]
fn tcp_crosses_the_labs_bottleneck() {
    let stream =
        Host::current().run("tcp --lab --lab-rate 20M --congestion cubic --time 500ms").trial()["streams"][0].take();
    assert!((5e6..21e6).contains(&number(&stream, "goodput_bps")), "{stream}");
    assert!(number(&stream, "time_shares.congestion") > 0.0, "{stream}");
}

#[test]
fn the_labs_options_are_refused_elsewhere_and_beyond_their_limits() {
    let host = Host::current();
    host.run("run 198.18.0.2 --lab-delay 5ms").assert_refused(2, &["--lab-delay"]);
    host.run("run --lab --lab-loss 50%").assert_refused(2, &["--lab-loss", "20%"]);
}

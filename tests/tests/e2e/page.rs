//! The page, in a real browser.

mod browser;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use wirepace_tests::{number, wait_until};

use crate::reports::{Desk, EXPERIMENTS, HARMED, HOSTILE, hostile_file};
use browser::Browser;

/// Reads a plot as a person would: from where its markers are between the labels of its ticks.
const READER: &str = r#"
    window.figureOf = (title) => document.querySelector(`svg[aria-label="${title}"]`).parentElement;
    window.centreOf = (element) => {
        element.scrollIntoView({ block: "center" });
        const box = element.getBoundingClientRect();
        return [box.x + box.width / 2, box.y + box.height / 2];
    };
    window.ticksIn = (title, axis) => [...figureOf(title).querySelectorAll(`.${axis}-tick`)];
    window.markersIn = (title, name) => [...figureOf(title).querySelectorAll(`[data-series="${name}"] .markers`)]
        .flatMap((path) => [...path.getAttribute("d").matchAll(/M(\S+) ([\d.-]+)/g)].map((found) => [+found[1], +found[2]]))
        .sort((a, b) => a[0] - b[0]);
    window.readOff = (title, axis, pixel) => {
        const ticks = ticksIn(title, axis).map((tick) => [tick.getAttribute(axis) - (axis === "y" ? 4 : 0), +tick.textContent.replaceAll(",", "")]);
        const [[first, least], [last, most]] = [ticks[0], ticks.at(-1)];
        return least + (pixel - first) / (last - first) * (most - least);
    };
    window.onScreen = (title, [x, y]) => {
        centreOf(figureOf(title));
        const point = new DOMPoint(x, y).matrixTransform(figureOf(title).querySelector("svg").getScreenCTM());
        return [point.x, point.y];
    };
"#;

/// Whatever sticks out of the page or its plot, is too small to read, or lies on a plot.
const MISFITS: &str = r#"(() => {
    const [all, box] = [(selector) => [...document.querySelectorAll(selector)], (element) => element.getBoundingClientRect()];
    const sticksOut = (element, frame) => box(element).left < box(frame).left - 1 || box(element).right > box(frame).right + 1;
    const wide = all("p, dd, th, td, figcaption, button:not([hidden])").filter((element) => box(element).width && sticksOut(element, document.body));
    const cut = all("svg text").filter((text) => sticksOut(text, text.closest("svg")));
    const small = all("figure svg").filter((svg) => svg.getScreenCTM().a < 0.99);
    const covering = all(".export").filter((button) => box(button).height && box(button).top < box(button.closest("figure").querySelector("svg")).bottom);
    const scrolls = document.documentElement.scrollWidth > document.documentElement.clientWidth ? ["the page scrolls sideways"] : [];
    return [...wide, ...cut, ...small, ...covering].map((element) => element.outerHTML.slice(0, 160)).concat(scrolls);
})()"#;
const DESKTOP_PX: u32 = 1000;
const PHONE_PX: u32 = 390;
/// 210 mm, less margins of 10 mm.
const A4_PX: u32 = 718;

fn resize(browser: &mut Browser, width: u32, media: &str) {
    browser.call("Emulation.setEmulatedMedia", json!({"media": media}));
    let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width == PHONE_PX});
    browser.call("Emulation.setDeviceMetricsOverride", screen);
}

/// On a phone, on A4 and then on a desktop, with nothing folded away.
#[track_caller]
fn assert_fits_everywhere(browser: &mut Browser) {
    browser.evaluate("document.querySelectorAll('details').forEach((details) => (details.open = true))");
    for (width, media) in [(PHONE_PX, "screen"), (A4_PX, "print"), (DESKTOP_PX, "screen")] {
        resize(browser, width, media);
        browser.evaluate(&format!(
            "dispatchEvent(new Event('{}print'))",
            if media == "print" { "before" } else { "after" }
        ));
        assert_eq!(browser.evaluate(MISFITS), json!([]), "{width} px wide");
    }
}

fn save(browser: &mut Browser, desk: &Desk, title: &str) -> String {
    browser.call("Page.setDownloadBehavior", json!({"behavior": "allow", "downloadPath": desk.scratch.path("")}));
    let button = place(browser, &format!("centreOf(figureOf('{title}').querySelector('.export'))"));
    browser.click(button, 1);
    let saved = desk.scratch.path(&format!("{}.svg", title.to_lowercase().replace(' ', "-")));
    wait_until("the plot is saved", || std::fs::read_to_string(&saved).is_ok_and(|svg| svg.ends_with("</svg>")));
    saved
}

fn open(browser: &mut Browser, desk: &Desk, name: &str) {
    browser.open(&desk.scratch.path(name));
    browser.evaluate(READER);
}

fn place(browser: &mut Browser, expression: &str) -> [f64; 2] {
    serde_json::from_value(browser.evaluate(expression)).unwrap()
}

/// Of the plots in which something was drawn.
fn titles(browser: &mut Browser) -> Vec<String> {
    let drawn = "[...document.querySelectorAll('figure svg:has([clip-path] path):has(.x-tick):has(.y-tick)')]";
    serde_json::from_value(browser.evaluate(&format!("{drawn}.map((svg) => svg.ariaLabel)"))).unwrap()
}

fn tip_at(browser: &mut Browser, at: [f64; 2]) -> String {
    browser.mouse("mouseMoved", at, 0);
    browser.evaluate("document.querySelector('#tip:not([hidden])')?.textContent ?? ''").as_str().unwrap().into()
}

#[test]
fn each_experiment_has_its_plots_and_the_sweeps_are_its_json() {
    let desk = Desk::default();
    let mut browser = Browser::start(&desk.host);
    let wanted: [&[&str]; 7] = [
        &["Wire rate against spacing", "Loss against spacing", "Delay against spacing"],
        &["Round trip against size", "Histogram of the round trip", "Tail of the round trip"],
        &["The search's trials"],
        &["Loss against burst length"],
        &["Goodput against pacing rate", "Goodput over time", "Congestion window", "TCP's round trip"],
        &["Rate at the top", "Median delay, paced"],
        &["Measured rate and its ceilings"],
    ];
    for (recorded, wanted) in EXPERIMENTS.iter().zip(wanted) {
        desk.put(recorded.command, &recorded.file);
        let name = format!("{}.html", recorded.command);
        desk.put(&name, &recorded.page);
        open(&mut browser, &desk, &name);
        let titles = titles(&mut browser);
        assert!(wanted.iter().all(|title| titles.contains(&title.to_string())), "{titles:?}");
        browser.assert_quiet();
        assert_fits_everywhere(&mut browser);
    }

    open(&mut browser, &desk, "sweep.html");
    let points = desk.try_to("report sweep --json").document(0)["summary"]["points"].take();
    let title = "'Wire rate against spacing'";
    let read = browser.evaluate(&format!(
        "['64 B', '1472 B'].flatMap((name) => markersIn({title}, name))
            .map(([x, y]) => ({{ spacing_us: readOff({title}, 'x', x), rate: readOff({title}, 'y', y) }}))"
    ));
    let labels = browser.evaluate(&format!("figureOf({title}).textContent")).to_string();
    let bps_a_tick = if labels.contains("(Mbit/s)") { 1e6 } else { 1e3 };
    let (read, points) = (read.as_array().unwrap(), points.as_array().unwrap());
    let fastest = points.iter().map(|point| number(point, "received_wire_bps")).fold(0.0, f64::max);
    assert_eq!((read.len(), points.len()), (4, 4));
    for (read, point) in read.iter().zip(points) {
        assert!((number(read, "spacing_us") - number(point, "spacing_ns") / 1e3).abs() < 0.1, "{read} is not {point}");
        assert!(
            (number(read, "rate") * bps_a_tick - number(point, "received_wire_bps")).abs() < fastest / 1e3,
            "{read} is not {point}"
        );
    }
    // 1,472 bytes and 66 of overhead, every millisecond.
    let theory = "charts[0].series.findLast((series) => series.style === 'theory').points.at(-1).y";
    assert!((browser.evaluate(theory).as_f64().unwrap() - 12_304_000.0).abs() < 1.0);
}

#[test]
fn a_runs_plots_hold_its_figures_and_hover_zoom_and_export() {
    let desk = Desk::with("run.html", &HARMED.page);
    let mut browser = Browser::start(&desk.host);
    open(&mut browser, &desk, "run.html");
    assert_eq!(
        titles(&mut browser).join("; "),
        "Rate over time; Loss over time; Delay over time; Heat map of delay (forward); Histogram of delay; \
         Tail of delay; Histogram of IPDV; Histogram of spacing"
    );
    let answer = browser.evaluate("document.querySelector('.answer').textContent").to_string();
    assert!(
        answer.starts_with("\"597 of 600 packets arrived") && answer.ends_with("3 (0.50%) were lost.\""),
        "{answer}"
    );
    let ledger =
        browser.evaluate("[...document.querySelectorAll('.ledger dd')].map((cell) => cell.textContent).join()");
    assert_eq!(ledger, "600,597,-,3,0,3,0,0,0");
    let command = browser.evaluate("document.querySelector('.command').textContent");
    assert_eq!(command, "wirepace run 198.18.0.2 --size 8972 --rate 1000pps --count 600 --interval 100ms");

    let sums = "[1, 4].map((plot) => sum(charts[plot].series[0].points.map((point) => point.y)))
        .concat(sum(charts[3].heat.columns.map((column) => sum(column[3]))))";
    assert_eq!(browser.evaluate(sums), json!([3, 597, 597]));
    let delay = &serde_json::from_str::<Value>(&HARMED.printed).unwrap()["trials"][0]["flows"][0]["delay_ns"];
    let tail = "[0, 0.5, 0.99].map((share) => charts[5].series[0].points.find((point) => point.x === share).y)";
    assert_eq!(browser.evaluate(tail), json!([delay["min"], delay["p50"], delay["p99"]]));

    let median = place(&mut browser, "onScreen('Tail of delay', markersIn('Tail of delay', 'forward')[1])");
    let tip = tip_at(&mut browser, median);
    let (value, unit) =
        tip.strip_prefix("forward\nPercentile: 50%\nOne-way delay: ").expect(&tip).split_once(' ').unwrap();
    let ns = value.parse::<f64>().unwrap()
        * 1e3_f64.powi(["ns", "µs", "ms"].iter().position(|one| *one == unit).unwrap() as i32);
    assert!((ns / number(delay, "p50") - 1.0).abs() < 1e-6, "{tip}");

    let ticks = "ticksIn('Delay over time', 'x').map((tick) => tick.textContent).join()";
    let whole = browser.evaluate(ticks);
    let [from, to] = [300, 400].map(|x| place(&mut browser, &format!("onScreen('Rate over time', [{x}, 200])")));
    browser.mouse("mousePressed", from, 1);
    browser.mouse("mouseMoved", to, 1);
    browser.mouse("mouseReleased", to, 1);
    assert_ne!(browser.evaluate(ticks), whole, "zooming one plot against time zooms them all");
    browser.click(from, 2);
    assert_eq!(browser.evaluate(ticks), whole);

    // The top of the highest spike, which may be far above the line of means.
    let spike = "plots[2].spots.reduce((best, spot) => (spot.high < best.high ? spot : best))";
    let top = place(&mut browser, &format!("onScreen('Delay over time', [{spike}.x, {spike}.high])"));
    let greatest = browser.evaluate(&format!("valueText(charts[2].y, {})", delay["max"]));
    let tip = tip_at(&mut browser, top);
    // A stall at that time adds a line of its own.
    assert!(tip.lines().any(|line| line.ends_with(&format!(" to {}", greatest.as_str().unwrap()))), "{tip}");

    // The link dropped packets 10, 11 and 300, sent a millisecond apart. The losses became final a second later.
    let losses = browser.evaluate("charts[1].series[0].points.map((point) => point.x / 1e6)");
    let (first_ms, last_ms) =
        (losses[0].as_f64().unwrap(), losses.as_array().unwrap().last().unwrap().as_f64().unwrap());
    let end_ms =
        number(&serde_json::from_str::<Value>(&HARMED.printed).unwrap()["trials"][0]["flows"][0]["spacing_ns"], "mean")
            * 596e-6;
    assert!(first_ms < last_ms && (199.0..end_ms - 150.0).contains(&last_ms), "{losses}");

    let entry = place(&mut browser, "centreOf(figureOf('Loss over time').querySelector('.entry'))");
    browser.click(entry, 1);
    assert_eq!(browser.evaluate("markersIn('Loss over time', 'forward')"), json!([]));
    browser.assert_quiet();

    let saved = save(&mut browser, &desk, "Histogram of delay");
    browser.open(&saved);
    let drawn = "[document.documentElement.tagName, document.querySelector('[data-series] path').getBBox().width > 0]";
    assert_eq!(browser.evaluate(drawn), json!(["svg", true]));
    browser.assert_quiet();
}

#[test]
fn files_overlay_and_their_names_stay_text() {
    let desk = Desk::with("before.jsonl", &hostile_file());
    desk.put("cut.jsonl", &HARMED.file[..HARMED.file.find(r#"{"record":"histograms""#).unwrap()]);
    let event = json!({"record": "event", "flow": HOSTILE, "kind": "outage", "utc": "", "detail": HOSTILE,
        "utc_ns": 1_800_000_000_000_000_000_i64, "duration_ns": 5_000_000_000_i64});
    desk.put("night.jsonl", &format!("{}\n{event}\n", HARMED.file.lines().next().unwrap()));
    desk.run("report before.jsonl cut.jsonl night.jsonl --output all.html");
    let mut browser = Browser::start(&desk.host);
    open(&mut browser, &desk, "all.html");

    let series =
        "[...figureOf('Histogram of delay').querySelectorAll('[data-series]')].map((group) => group.dataset.series)";
    assert_eq!(browser.evaluate(series), json!([format!("before: {HOSTILE}"), "cut: forward"]));
    assert_eq!(browser.evaluate("document.querySelector('.ledger strong').textContent"), HOSTILE);
    assert_eq!(browser.evaluate("[document.images.length, document.scripts.length]"), json!([0, 2]));
    let colour = |title| {
        format!("figureOf('{title}').querySelector('[data-series=\"cut: forward\"] [stroke]').getAttribute('stroke')")
    };
    assert_eq!(browser.evaluate(&colour("Rate over time")), browser.evaluate(&colour("Tail of delay")));
    let verdicts = browser.evaluate("document.querySelector('.comparison').innerText").to_string();
    assert!(verdicts.contains("verdict") && verdicts.contains("interrupted"), "{verdicts}");

    let outage = place(&mut browser, "onScreen('Events', markersIn('Events', 'outage')[0])");
    let tip = tip_at(&mut browser, outage);
    // 1,800,000,000 s after 1970, as `date -u -d @1800000000` has it.
    assert!(tip.contains("2027-01-15 08:00:00.000 to 2027-01-15 08:00:05.000") && tip.ends_with(HOSTILE), "{tip}");
    browser.assert_quiet();
    assert_fits_everywhere(&mut browser);
}

#[test]
fn nine_long_runs_suit_a_phone_paper_and_dark_mode() {
    let long = HARMED.file.replace(r#""packets":600,"#, r#""packets":900000003,"#);
    let long = long.replace(r#""packets":597,"#, r#""packets":900000000,"#);
    let desk = Desk::default();
    let names: Vec<_> =
        (1..=9).map(|number| format!("from-north.example.org-to-the-correlator-{number}.jsonl")).collect();
    names.iter().for_each(|name| desk.put(name, &long));
    desk.run(&format!("report {} --output all.html", names.join(" ")));
    let mut browser = Browser::start(&desk.host);
    open(&mut browser, &desk, "all.html");
    assert_eq!(browser.evaluate("document.querySelector('.ledger dd').textContent"), "900,000,003");
    let colours = "new Set(plots[0].looks.map((look) => look.colour)).size";
    assert_eq!(browser.evaluate(colours), 9);
    assert_fits_everywhere(&mut browser);

    let dark = json!([{"name": "prefers-color-scheme", "value": "dark"}]);
    for (media, paper) in [("print", "rgb(255, 255, 255)"), ("screen", "rgb(26, 26, 26)")] {
        browser.call("Emulation.setEmulatedMedia", json!({"media": media, "features": dark}));
        assert_eq!(browser.evaluate("getComputedStyle(document.body).backgroundColor"), paper);
    }

    let entry = place(&mut browser, "centreOf(figureOf('Delay over time').querySelector('.entry'))");
    browser.click(entry, 1);
    let svg = std::fs::read_to_string(save(&mut browser, &desk, "Delay over time")).unwrap();
    assert!(
        !svg.contains("correlator-1: forward") && svg.contains("correlator-2") && svg.contains("the band reaches"),
        "{svg}"
    );

    resize(&mut browser, PHONE_PX, "screen");
    wait_until("the plots fit", || browser.evaluate("plots.every((plot) => plot.width < 390)") == true);
    let [x, y] = place(&mut browser, "onScreen('Loss over time', [plots[1].spots[0].x, plots[1].spots[0].y])");
    browser.call("Input.dispatchTouchEvent", json!({"type": "touchStart", "touchPoints": [{"x": x, "y": y}]}));
    browser.call("Input.dispatchTouchEvent", json!({"type": "touchEnd", "touchPoints": []}));
    let tip = browser.evaluate("document.querySelector('#tip:not([hidden])')?.textContent").to_string();
    assert!(tip.contains("Packets lost: "), "{tip}");
}

#[test]
fn the_certificate_prints_on_two_sheets_and_the_paths_are_plotted() {
    let order =
        include_str!("../../../docs/examples/circuit.toml").replace("\"5s", "\"100ms").replace("15min", "200ms");
    let desk = Desk::with("circuit.toml", &order);
    let mut browser = Browser::start(&desk.host);
    // The lab has no policer, so the circuit can't pass.
    let accept = format!("accept --lab --circuit circuit.toml --html certificate.html {}", crate::PATIENT);
    let finished = desk.try_to(&format!("{accept} --json"));
    let has_stalled = finished.document(1)["summary"]["shortfalls"].to_string().contains("set-by-tester");
    open(&mut browser, &desk, "certificate.html");
    let text = browser.evaluate("document.body.innerText").to_string();
    assert!(
        ["LON-AMS-1", "198.18.0.2", "greatest policed rate", "30.60 Mbit/s"].iter().all(|part| text.contains(part)),
        "{text}"
    );
    let printed = browser.call("Page.printToPDF", json!({"paperWidth": 8.27, "paperHeight": 11.69}));
    let pdf = BASE64_STANDARD.decode(printed["data"].as_str().unwrap()).unwrap();
    let sheets = String::from_utf8_lossy(&pdf).matches("/Type /Page\n").count();
    // Each step that a stall of this machine left open adds its remarks.
    assert!((1..=if has_stalled { 4 } else { 2 }).contains(&sheets), "{sheets} sheets");
    assert_fits_everywhere(&mut browser);

    assert_eq!(desk.try_to("locate --lab --spread 4 --rate 5M --count 200 --html paths.html").status, Some(0));
    open(&mut browser, &desk, "paths.html");
    assert!(browser.evaluate("document.querySelectorAll('figure svg').length").as_u64() > Some(0));
    browser.assert_quiet();
    assert_fits_everywhere(&mut browser);
}

#[test]
fn axes_are_labelled_legends_take_keys_and_a_saved_plot_has_margins() {
    let desk = Desk::with("mix.jsonl", include_str!("../../../userspace/report/tests/data/version-1-mix.jsonl"));
    desk.run("report mix.jsonl --output mix.html");
    let mut browser = Browser::start(&desk.host);
    resize(&mut browser, DESKTOP_PX, "screen");
    open(&mut browser, &desk, "mix.html");
    let labels = |title: &str, axis: &str| format!("ticksIn('{title}', '{axis}').map((tick) => tick.textContent)");
    // Its IPDV runs from -84 to 78 µs, and each of its two intervals lost over ten packets.
    let across = browser.evaluate(&labels("Histogram of IPDV", "x"));
    assert!(across.to_string().contains(r#""-10 µs","-1 µs","0","1 µs","10 µs""#), "{across}");
    assert_eq!(browser.evaluate(&labels("Loss over time", "y"))[0], "1");

    browser.evaluate("figureOf('Loss over time').querySelector('.entry').focus()");
    for is_shown in ["false", "true"] {
        browser.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": "Enter"}));
        assert_eq!(browser.evaluate("document.activeElement.ariaPressed"), is_shown);
    }

    let saved = save(&mut browser, &desk, "Loss over time");
    browser.open(&saved);
    let nearest = "Math.min(...[...document.querySelectorAll('text')].map((text) => text.getBoundingClientRect())
        .flatMap((box) => [box.left, box.top, 900 - box.right]))";
    assert!(browser.evaluate(nearest).as_f64().unwrap() >= 10.0);
    browser.assert_quiet();
}

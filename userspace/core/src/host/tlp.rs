//! The bandwidth that a PCIe link leaves for transaction-layer packets, after Neugebauer and others (SIGCOMM 2018).

/// Symbol times between acknowledgements on a 2.5 GT/s link, for 1 to 16 lanes and an MPS of 128 to 4096.
const ACK_INTERVALS: [[f64; 6]; 5] = [
    [237.0, 416.0, 559.0, 1071.0, 2095.0, 4143.0],
    [128.0, 217.0, 289.0, 545.0, 1057.0, 2081.0],
    [73.0, 118.0, 154.0, 282.0, 538.0, 1050.0],
    [67.0, 107.0, 86.0, 150.0, 278.0, 534.0],
    [48.0, 72.0, 86.0, 150.0, 278.0, 534.0],
];

/// What is left for transaction-layer packets in each direction. `None` for a link that the model doesn't cover.
pub fn tlp_bps(speed_gts: f64, width: u32, mps: u32) -> Option<f64> {
    let (coding, longer) = match speed_gts {
        2.5 => (0.8, 0.0),
        5.0 => (0.8, 51.0),
        8.0 | 16.0 | 32.0 => (128.0 / 130.0, 96.0),
        _ => return None,
    };
    let row = ACK_INTERVALS.get(width.checked_ilog2().filter(|_| width.is_power_of_two())? as usize)?;
    let interval = row.get((mps / 128).checked_ilog2()? as usize)? + longer;
    Some(f64::from(width) * speed_gts * 1e9 * coding * (1.0 - 16.0 / interval - 4.0 / 1538.0))
}

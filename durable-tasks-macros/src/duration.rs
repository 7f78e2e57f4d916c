//! Durations as the options write them.

const UNITS: [(&str, u64); 5] =
    [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];

const LONGEST: u64 = 3650 * 86_400_000;

/// The milliseconds in text such as `30s`, or what is wrong with it.
pub(crate) fn millis(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim_start();
    if unit == "M" {
        return Err(format!("`{text}` could be minutes or months; write `m` for minutes"));
    }
    let scale = UNITS.iter().find(|(name, _)| unit.eq_ignore_ascii_case(name));
    let Some((_, scale)) = scale.filter(|_| !digits.is_empty()) else {
        return Err(format!(
            "`{text}` is not a duration; write a whole number and one of ms, s, m, h and d, \
             such as \"30s\""
        ));
    };
    let millis = digits.parse::<u64>().ok().and_then(|number| number.checked_mul(*scale));
    millis
        .filter(|&it| it <= LONGEST)
        .ok_or(format!("`{text}` is too long; write at most \"3650d\""))
}

#[cfg(test)]
mod tests {
    use super::millis;

    #[test]
    fn every_unit_is_read_however_it_is_spaced_or_cased() {
        let read =
            ["7ms", "7s", "7m", "7h", "7d", " 7 S ", "7H", "0s"].map(|it| millis(it).unwrap());
        assert_eq!(read, [7, 7000, 420_000, 25_200_000, 604_800_000, 7000, 25_200_000, 0]);
    }

    #[test]
    fn what_is_unclear_or_too_long_is_refused() {
        for text in
            ["", "7", "s", "1.5s", "-1s", "1h30m", "7 sec", "7M", "3651d", "99999999999999999999s"]
        {
            assert!(millis(text).is_err(), "{text}");
        }
    }
}

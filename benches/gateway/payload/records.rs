//! Generates rows like a database query's: short values of every JSON type, some nested or absent.

use serde_json::{Value, json};

use super::random::Random;
use super::text;

/// Generates rows until their JSON array has at least `min_bytes` bytes.
pub fn generate_rows(random: &mut Random, min_bytes: usize) -> Vec<Value> {
    let mut rows = Vec::new();
    let mut serialized_bytes = 0;
    while serialized_bytes < min_bytes {
        let row = generate_row(random);
        serialized_bytes += row.to_string().len() + ",".len();
        rows.push(row);
    }
    rows
}

fn generate_row(random: &mut Random) -> Value {
    let tags: Vec<_> =
        (0..random.next_in_range(0..4)).map(|_| text::generate_noun(random)).collect();
    let mut row = json!({
        "id": random.next_in_range(1..10_000_000),
        "name": text::generate_identifier(random),
        "email": format!("{}{}@example.com", text::generate_noun(random), random.next_in_range(0..1000)),
        "created": generate_timestamp(random),
        "balance": generate_decimal(random, 100_000),
        "active": !random.sample_one_in(4),
        "tags": tags,
        "note": random.sample_one_in(3).then(|| text::generate_sentence_up_to(random, 14)),
    });
    if random.sample_one_in(4) {
        row["place"] =
            json!({"lat": generate_decimal(random, 90), "lon": generate_decimal(random, 180)});
    }
    row
}

/// Generates a number with two decimal places, which survives parsing and reserialization
/// unchanged.
fn generate_decimal(random: &mut Random, magnitude: usize) -> f64 {
    (random.next_in_range(0..magnitude * 200) as f64 - magnitude as f64 * 100.0) / 100.0
}

fn generate_timestamp(random: &mut Random) -> String {
    let [year, month, day, hour, minute, second] =
        [2015..2027, 1..13, 1..29, 0..24, 0..60, 0..60].map(|range| random.next_in_range(range));
    format!("{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z")
}

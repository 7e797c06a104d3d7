//! The middle element of a line, with no full sort.
//!
//! ```text
//! for each line:
//!     index = the position of its first NaN, or else stable_argsort(line)[(len - 1) / 2]
//!     value = line[index]
//! ```
//!
//! - The middle key is selected from the keys alone, with no positions joined to them.
//! - A second pass finds its position. It counts the equal keys of a whole chunk with vectors, and
//!   searches only the chunk that has the one wanted.

use super::keys::CHUNK;
use super::{Chosen, Line, Lines};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::scratch::grow;
use symsum_base::simd::{Key, dispatch};
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::View;

/// The lower of the middle elements of each line of `x`; but its first NaN, if it has any.
pub fn median(context: &Context, x: &View, to: Chosen) -> Result<()> {
    ensure!(to.values.as_view().sizes().get(to.axis) == Some(&1), "a line has one median");
    match x.dtype().size() {
        8 => to.fill(context, x, false, &of_lines::<i64>),
        _ => to.fill(context, x, false, &of_lines::<i32>),
    }
}

fn of_lines<K: Key + Ord>(buffer: &mut Vec<K>, lines: Lines) -> Result<()> {
    let len = lines.all.keys.len();
    let all = grow(buffer, len, || format!("select among {len} elements"))?;
    lines.all.keys.read(0, all);
    all.chunks_mut(len / lines.count)
        .zip(lines.each())
        .for_each(|(keys, line)| of_line(keys, line));
    Ok(())
}

/// Writes the median of one line. It uses the line's `keys` as working memory.
fn of_line<K: Key + Ord>(keys: &mut [K], line: Line) {
    let count = |keys: &[K], wanted: K| {
        dispatch!(line.keys.level, |_simd| {
            keys.iter().map(|&key| u32::from(key == wanted)).sum::<u32>()
        }) as usize
    };
    // The median's key, and how many elements with that key come before the median in the line.
    let (key, mut ties) = match line.keys.nan().map(K::wrap) {
        Some(nan) if count(keys, nan) > 0 => (nan, 0),
        _ => {
            let (before, &mut key, _) = keys.select_nth_unstable((keys.len() - 1) / 2);
            (key, count(before, key))
        }
    };
    for start in (0..keys.len()).step_by(CHUNK) {
        let len = CHUNK.min(keys.len() - start);
        let chunk = &mut keys[..len];
        line.keys.read(start, chunk);
        match ties.checked_sub(count(chunk, key)) {
            Some(left) => ties = left,
            None => {
                let equal = (start..).zip(chunk.iter()).filter(|&(_, &other)| other == key);
                return line.write(equal.map(|(position, _)| position).skip(ties).take(1));
            }
        }
    }
    // The key was not found again, so another thread has written to the line. Any answer will do.
    line.write([0].into_iter());
}

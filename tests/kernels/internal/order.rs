//! Sorting, selecting, grouping and indexing, against a stable sort of floats.

use std::cmp::Ordering;

use fastrand::Rng;
use symsum::{View, ViewMut, bf16, f16};
use symsum_order::{Chosen, Groups, OPEN, is_in, median, sort, top};
use symsum_selection::indexing::take_elements;

use crate::support::{Layout, Number, Tensor, assert_close, awkward, check_output, contexts};

/// Calls a generic function for one type of number.
macro_rules! for_any {
    ($function:ident($rng:ident)) => {
        [
            $function::<f32>,
            $function::<f64>,
            $function::<f16>,
            $function::<bf16>,
            $function::<u8>,
            $function::<i16>,
            $function::<i32>,
            $function::<i64>,
        ][$rng.usize(..8)]($rng)
    };
}

fn order(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

/// With few distinct values or many, in a narrow range or a wide one.
fn numbers<T: Number>(rng: &mut Rng, sizes: &[usize]) -> Tensor<T> {
    let (layout, scale, is_whole) =
        (Layout::any(rng), [1.0, 40.0, 1e18][rng.usize(..3)], rng.bool());
    Tensor::random(
        rng,
        sizes,
        layout,
        |rng| if is_whole { awkward(rng).round() } else { awkward(rng) } * scale,
    )
}

pub fn lines(rng: &mut Rng) {
    for_any!(lines_of(rng))
}

fn lines_of<T: Number>(rng: &mut Rng) {
    let len = [rng.usize(1..20), rng.usize(1..600), rng.usize(1..30_000)][rng.usize(..3)];
    let (outer, inner) = if len < 600 { (rng.usize(1..9), rng.usize(1..4)) } else { (1, 1) };
    let (x, kind) = (numbers::<T>(rng, &[outer, len, inner]), rng.u8(..3));
    let (all, descending, k) =
        (x.values(), kind < 2 && rng.bool(), rng.usize(..len) >> rng.u32(..8));
    let count = [len, k + 1, 1][kind as usize];
    let (mut values, mut indices) =
        (vec![0.0; outer * count * inner], vec![0.0; outer * count * inner]);
    let mut tied = Vec::new();
    for (i, j) in (0..outer * inner).map(|line| (line / inner, line % inner)) {
        let value = |at: usize| all[(i * len + at) * inner + j];
        let mut sorted: Vec<usize> = (0..len).collect();
        sorted.sort_by(|&a, &b| {
            if descending { order(value(b), value(a)) } else { order(value(a), value(b)) }
        });
        let mut best = sorted[..len.min(k + 2)].windows(2);
        tied.push(best.any(|pair| order(value(pair[0]), value(pair[1])).is_eq()));
        let median = [(0..len).find(|&at| value(at).is_nan()).unwrap_or(sorted[(len - 1) / 2])];
        for (rank, &at) in [&sorted[..], &sorted[..=k], &median][kind as usize].iter().enumerate() {
            let to = (i * count + rank) * inner + j;
            (values[to], indices[to]) = (value(at), at as f64);
        }
    }
    for context in &contexts() {
        let (sizes, layout) = ([outer, count, inner], Layout::writable(rng));
        let (mut found, mut places) =
            (Tensor::<T>::blank(rng, &sizes, layout), Tensor::<i64>::blank(rng, &sizes, layout));
        let to = Chosen { axis: 1, values: &mut found.view_mut(), indices: &mut places.view_mut() };
        let open = match kind {
            0 => sort(context, &x.view(), descending, to).map(|()| 0),
            1 => top(context, &x.view(), descending, to),
            _ => median(context, &x.view(), to).map(|()| 0),
        };
        let (mut values, mut indices, mut opened) = (values.clone(), indices.clone(), 0);
        let (written, positions) = (found.values(), places.values());
        for (line, &is_tied) in tied.iter().enumerate().filter(|_| kind == 1) {
            let first = line / inner * count * inner + line % inner;
            let is_open = positions[first] == OPEN as f64;
            assert!(is_open || !is_tied);
            for at in (0..count).map(|rank| first + rank * inner).filter(|_| is_open) {
                (values[at], indices[at]) = (written[at], positions[at]);
            }
            opened += usize::from(is_open);
        }
        assert_eq!(open, Ok(opened));
        assert_close(&found, &values, |_| 0.0, kind);
        assert_close(&places, &indices, |_| 0.0, kind);
    }
}

/// [`lines`] lets `top` give up on a line, so this makes sure that it does not without cause.
pub fn distinct_lines(rng: &mut Rng) {
    let (len, descending) = (rng.usize(1..5000), rng.bool());
    let (k, mut x): (_, Vec<i32>) =
        (1 + (rng.usize(..len) >> rng.u32(..8)), (0..len as i32).collect());
    if rng.bool() {
        rng.shuffle(&mut x);
    }
    let best = |rank: usize| if descending { len - 1 - rank } else { rank } as i32;
    for context in &contexts() {
        let (mut values, mut indices) = (vec![0i32; k], vec![0i64; k]);
        let to = Chosen {
            axis: 0,
            values: &mut ViewMut::new(&mut values, &[k]).unwrap(),
            indices: &mut ViewMut::new(&mut indices, &[k]).unwrap(),
        };
        assert_eq!(top(context, &View::new(&x, &[len]).unwrap(), descending, to), Ok(0));
        assert_eq!(values, (0..k).map(best).collect::<Vec<_>>());
        assert_eq!(values, indices.iter().map(|&at| x[at as usize]).collect::<Vec<_>>());
    }
}

pub fn groups(rng: &mut Rng) {
    for_any!(groups_of(rng))
}

fn groups_of<T: Number>(rng: &mut Rng) {
    let (len, width) = (rng.usize(1..3000), rng.usize(1..6));
    let x = numbers::<T>(rng, &[len, width]);
    let all = x.values();
    let row = |at: &u32| &all[*at as usize * width..][..width];
    let compare = |a: &u32, b: &u32| {
        row(a).iter().zip(row(b)).fold(Ordering::Equal, |so_far, (&a, &b)| so_far.then(order(a, b)))
    };
    let mut sorted: Vec<u32> = (0..len as u32).collect();
    sorted.sort_by(compare);
    for context in &contexts() {
        let found = Groups::of_rows(context, &x.view()).unwrap();
        let runs: Vec<_> = sorted.chunk_by(|a, b| compare(a, b).is_eq()).collect();
        assert_eq!(found.firsts, runs.iter().map(|run| run[0]).collect::<Vec<_>>());
        assert_eq!(found.counts, runs.iter().map(|run| run.len() as u32).collect::<Vec<_>>());
        assert!(
            runs.iter()
                .zip(0..)
                .all(|(run, number)| run.iter().all(|&at| found.numbers[at as usize] == number))
        );
    }
}

pub fn elements(rng: &mut Rng) {
    for_any!(elements_of(rng))
}

fn elements_of<T: Number>(rng: &mut Rng) {
    let sizes = [rng.usize(1..90), rng.usize(1..90)];
    let (x, invert, count) = (numbers::<T>(rng, &sizes), rng.bool(), rng.usize(1..5000));
    let all = x.values();
    let members = Tensor::<T>::random(rng, &[count % 30 + 1], Layout::RowMajor, |rng| {
        all[rng.usize(..all.len())]
    });
    let set = members.values();
    let exact: Vec<f64> = all.iter().map(|own| f64::from(set.contains(own) != invert)).collect();
    check_output::<bool>(rng, &sizes, &exact, &|_| 0.0, &|context, out| {
        is_in(context, &x.view(), &members.view(), invert, out)
    });

    let [rows, columns] = sizes.map(|len| {
        Tensor::<i64>::random(rng, &[count], Layout::Sliced, |rng| {
            rng.i64(-(len as i64)..len as i64) as f64
        })
    });
    let place = |(row, column): (f64, f64)| {
        row.rem_euclid(sizes[0] as f64) as usize * sizes[1]
            + column.rem_euclid(sizes[1] as f64) as usize
    };
    let exact: Vec<f64> =
        rows.values().into_iter().zip(columns.values()).map(|pair| all[place(pair)]).collect();
    check_output::<T>(rng, &[count], &exact, &|_| 0.0, &|context, out| {
        take_elements(context, &x.view(), [&rows.view(), &columns.view()], out)
    });
}

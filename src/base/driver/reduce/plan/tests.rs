//! How evenly plans share out their work.

use super::*;

/// The elements that each task reads, for a row-major input.
fn work(sizes: &[usize], dims: &[usize], bulky: bool) -> Vec<usize> {
    let strides = layout::row_major(sizes).into_iter().enumerate();
    let strides: Vec<Strides> = strides
        .map(|(axis, stride)| [stride, 0, if dims.contains(&axis) { 0 } else { stride }])
        .collect();
    let plan = Plan::new(sizes, &strides, Needs::typical(bulky));
    let tasks = 0..plan.patches() * plan.parts * plan.strips;
    let work = tasks.map(|task| {
        let (share, strip, mut read) = (task / plan.strips, task % plan.strips, 0);
        let patch = plan.patch(share / plan.parts, strip..strip + 1);
        plan.batches(&patch, share % plan.parts, |batch| {
            read += batch.len * batch.piles.size * batch.streams.size * batch.steps.size;
            true
        });
        read
    });
    work.collect()
}

#[test]
fn work_is_spread_evenly_over_as_many_tasks_as_torch_has() {
    let images = [[32, 512, 7, 7], [32, 256, 14, 14], [32, 64, 56, 56], [32, 3, 224, 224]];
    let more = [[8, 21, 256, 256], [32, 56, 56, 64], [8, 24, 48, 64], [1, 64, 128, 128]];
    let matrices = [[500, 4096], [120, 4096], [4096, 4096], [1000, 1000], [8, 50257]];
    let thin = [[1_000_000, 3], [100_000, 10], [3, 1_000_000], [8192, 255], [20_000, 768]];
    let of_images: [&[usize]; 6] = [&[0, 2, 3], &[1], &[2, 3], &[3], &[0, 1, 2], &[1, 2]];
    let of_matrices: [&[usize]; 3] = [&[0], &[1], &[0, 1]];
    let images = images.iter().chain(&more).flat_map(|x| of_images.map(|dims| (&x[..], dims)));
    let matrices = matrices.iter().chain(&thin);
    let matrices = matrices.flat_map(|x| of_matrices.map(|dims| (&x[..], dims)));
    let mut uneven = Vec::new();
    for ((sizes, dims), bulky) in images.chain(matrices).flat_map(|x| [(x, false), (x, true)]) {
        let (work, len) = (work(sizes, dims, bulky), sizes.iter().product::<usize>());
        let torchs = len.div_ceil(32768).min(64);
        let busy = work.iter().filter(|&&read| read > 0).count();
        let busiest = work.chunks(work.len().div_ceil(64)).map(|tasks| tasks.iter().sum()).max();
        assert_eq!(work.iter().sum::<usize>(), len);
        if busy < torchs || busiest > Some(2 * len / torchs) {
            uneven.push(format!("{sizes:?} {dims:?} {bulky}: {busy} tasks, {busiest:?} at most"));
        }
    }
    assert!(uneven.is_empty(), "{uneven:#?}");
}

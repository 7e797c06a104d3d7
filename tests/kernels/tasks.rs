//! Each family cuts ordinary shapes into enough tasks for a machine with many cores. That needs no
//! cores: an executor only notes what it is handed. A reduction's tasks can differ in size, so
//! `src/base/driver/reduce/plan` also tests what each of those reads.

use std::sync::Mutex;

use symsum::{
    Activation, Arithmetic, Channel, Comparison, Context, Executor, Matches, Paired, Predicate,
    Spread, Task, View, ViewMut, Window,
};

/// For each parallel loop, how many of 64 threads would have work, split as torch's pool splits it.
#[derive(Default)]
struct Busy(Mutex<Vec<usize>>);

// SAFETY: one call covers the range.
unsafe impl Executor for Busy {
    fn run(&self, count: usize, grain: usize, task: Task) {
        self.0.lock().unwrap().push(count.div_ceil(grain).min(64));
        task(0..count);
    }
}

/// Torch gives a thread 32,768 `elements` or more. So many `loops` of the call must have as many.
#[track_caller]
fn assert_spread(elements: usize, loops: usize, call: impl FnOnce(&Context) -> symsum::Result<()>) {
    let busy = Busy::default();
    call(&Context::new().unwrap().with_executor(&busy)).unwrap();
    let (busy, torchs) = (busy.0.into_inner().unwrap(), elements.div_ceil(32768).min(64));
    let enough = busy.iter().filter(|&&threads| threads >= torchs).count();
    assert!(enough >= loops, "{elements} elements: {busy:?} threads, where torch has {torchs}");
}

const IMAGES: [[usize; 4]; 5] =
    [[32, 512, 7, 7], [32, 256, 14, 14], [8, 63, 56, 56], [4, 3, 224, 224], [1, 64, 128, 128]];

#[test]
fn elementwise_ops_and_searches() {
    for sizes in IMAGES {
        let len = sizes.iter().product();
        let (floats, bools) = (vec![1f32; len], vec![true; len]);
        let (x, mask) = (&View::new(&floats, &sizes).unwrap(), &View::new(&bools, &sizes).unwrap());
        let (mut floats, mut bools) = (floats.clone(), bools.clone());
        let marks = &mut ViewMut::new(&mut bools, &sizes).unwrap();
        let mut selected = floats.clone();
        let out = &mut ViewMut::new(&mut floats, &sizes).unwrap();
        assert_spread(len, 1, |c| symsum::copy(c, mask, out));
        assert_spread(len, 1, |c| symsum::copy(c, mask, marks));
        assert_spread(len, 1, |c| symsum::compare(c, x, Comparison::Lt, x, marks));
        assert_spread(len, 1, |c| symsum::arithmetic(c, x, Arithmetic::Add, x, out));
        assert_spread(len, 1, |c| symsum::select(c, mask, x, x, out));
        assert_spread(len, 2, |c| symsum::masked_fill(c, out, mask, &View::new(&[0f32], &[])?));
        assert_spread(len, 2, |c| {
            let matches = Matches::find(c, mask, Predicate::NONZERO)?;
            matches.gather(c, x, 0, &mut ViewMut::new(&mut selected, &[len])?)
        });
        assert_spread(len, 2, |c| {
            let matches = Matches::find(c, mask, Predicate::NONZERO)?;
            matches.write_flat(c, &mut ViewMut::new(&mut vec![0i64; len], &[len])?)
        });
    }
}

#[test]
fn activations_pooling_and_batch_norm() {
    for sizes @ [batch, count, height, width] in IMAGES {
        let len = sizes.iter().product();
        let (floats, mut written) = (vec![1f32; len], vec![0f32; len]);
        let x = &View::new(&floats, &sizes).unwrap();
        let out = &mut ViewMut::new(&mut written, &sizes).unwrap();
        assert_spread(len, 1, |c| Activation::SymSum.forward(c, x, 1, out, None));
        // In place, an odd count of channels can be cut only across the images.
        if batch * height * width >= 64 * 256 || count % 2 == 0 {
            assert_spread(len, 1, |c| Activation::SymSum.forward_in_place(c, out, 1, None));
        }

        let channels = &vec![Channel { mean: 0.0, inverse: 1.0, weight: 1.0, bias: 0.0 }; count];
        assert_spread(len, 1, |c| symsum::batch_norm(c, x, channels, out));
        assert_spread(len, 2, |c| {
            symsum::batch_norm_backward(c, x, x, channels, true, Some(out)).map(drop)
        });
        assert_spread(len, 1, |c| {
            let (spread, mut found) = (Spread { correction: 0.0, root: false }, vec![0f32; count]);
            symsum::variance(
                c,
                x,
                &[0, 2, 3],
                spread,
                &mut ViewMut::new(&mut found, &[count])?,
                None,
            )
        });
        assert_spread(len, 1, |c| {
            let window = Window { size: [2; 2], stride: [2; 2], padding: [0; 2] };
            let small = [batch, count, height / 2, width / 2];
            let mut values = vec![0f32; small.iter().product()];
            let mut indices = vec![0i64; values.len()];
            let values = &mut ViewMut::new(&mut values, &small)?;
            symsum::max_pool(c, x, window, values, &mut ViewMut::new(&mut indices, &small)?)
        });
    }
}

#[test]
fn paired_rows_and_gram_matrices() {
    let rbf = Paired::Rbf { gamma: 0.1 };
    for (rows, others, width) in [(20_000, 1, 64), (256, 256, 64), (512, 512, 128), (1000, 300, 32)]
    {
        let (a, b) = (vec![1f32; rows * width], vec![1f32; others * width]);
        let x1 = &View::new(&a, &[rows, 1, width]).unwrap();
        let x2 = &View::new(&b, &[others, width]).unwrap();
        // Torch's formula goes through a tensor of all the differences.
        let (mut values, elements) = (vec![0f32; rows * others], rows * others * width);
        let out = &mut ViewMut::new(&mut values, &[rows, others]).unwrap();
        assert_spread(elements, 1, |c| rbf.forward(c, x1, x2, out));
    }
}

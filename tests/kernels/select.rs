use fastrand::Rng;
use symsum::select;

use crate::support::{Layout, Number, Tensor, assert_close, awkward, for_floats, for_integers};
use crate::support::{random_shape, seeded_contexts};

/// The shapes and layouts are of the condition, the two choices and the output.
fn check<T: Number>(rng: &mut Rng, [c, a, b, sizes]: [&[usize]; 4], layouts: [Layout; 4]) {
    let condition = Tensor::<bool>::random(rng, c, layouts[0], |rng| f64::from(rng.bool()));
    let (a, b) = (
        Tensor::<T>::random(rng, a, layouts[1], awkward),
        Tensor::<T>::random(rng, b, layouts[2], awkward),
    );
    let sides = a.broadcast(sizes).into_iter().zip(b.broadcast(sizes));
    let exact: Vec<f64> = (condition.broadcast(sizes).into_iter())
        .zip(sides)
        .map(|(c, (a, b))| if c == 1.0 { a } else { b })
        .collect();
    for (context, rng) in &mut seeded_contexts(rng) {
        let mut out = Tensor::<T>::blank(rng, sizes, layouts[3]);
        let before = out.clone();
        select(context, &condition.view(), &a.view(), &b.view(), &mut out.view_mut()).unwrap();
        out.assert_gaps_match(&before);
        assert_close(&out, &exact, |_| 0.0, (&condition.strides, &a.strides, &b.strides));
    }
}

#[test]
fn all_three_broadcast() {
    fn run<T: Number>(rng: &mut Rng, sizes: &[usize]) {
        let full = rng.usize(..3);
        let [c, a, b] = [0, 1, 2].map(|operand| {
            let (keep, from) = (
                if operand == full { 3 } else { rng.u8(..4) },
                usize::from(operand != full && rng.bool()),
            );
            sizes
                .iter()
                .skip(from)
                .map(|&size| if rng.u8(..3) < keep { size } else { 1 })
                .collect::<Vec<_>>()
        });

        let layouts = [Layout::any(rng), Layout::any(rng), Layout::any(rng), Layout::writable(rng)];
        check::<T>(rng, [&c, &a, &b, sizes], layouts);
    }
    let rng = &mut Rng::with_seed(15);
    for i in 0..200 {
        let sizes = match i % 10 {
            0 => vec![7, 5003],
            3 => vec![37, 23, 3, 2],
            5 if i < 100 => vec![17, 67, 65],
            _ => random_shape(rng),
        };
        for_floats!(run(rng, &sizes));
        run::<u8>(rng, &sizes);
    }
}

#[test]
fn every_length_with_and_without_a_scalar() {
    let rng = &mut Rng::with_seed(17);
    for len in (0..=200).chain([4095, 4096, 4097, 8256, 16_383, 16_385, 40_000]) {
        for b in [&[len][..], &[]] {
            let (shapes, layouts) = ([&[len][..], &[len], b, &[len]], [Layout::RowMajor; 4]);
            for_integers!(check(rng, shapes, layouts));
        }
    }
}

#[test]
fn every_mix_of_layouts() {
    let rng = &mut Rng::with_seed(18);
    for mix in 0..3 << 6 {
        let layouts = [0, 2, 4, 6].map(|shift| Layout::ALL[mix >> shift & 3]);
        let sizes = [&[19, 5, 67][..], &[130, 70], &[3, 2, 2, 401]][rng.usize(..3)];
        [check::<u8>, check::<i16>, check::<f32>, check::<f64>][rng.usize(..4)](
            rng, [sizes; 4], layouts,
        );
    }
}

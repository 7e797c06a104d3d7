//! The switch, through `tch`: every override against torch's own kernel. It is a program of its own,
//! and one test, since the switch acts on the whole process.

use symsum::torch::{self as ours, Acceleration};
use tch::{Device, Kind, Tensor};

/// An op's name, and a call that reaches it from floats `x` of shape [6, 5, 40, 36] and a mask.
type Sample = (&'static str, fn(&Tensor, &Tensor) -> Vec<Tensor>);

fn both((first, second): (Tensor, Tensor)) -> Vec<Tensor> {
    vec![first, second]
}

/// The result of a `layer`, and a gradient of its input.
fn both_passes(x: &Tensor, layer: impl Fn(&Tensor) -> Tensor) -> Vec<Tensor> {
    let x = x.detach().set_requires_grad(true);
    let y = layer(&x);
    let grad = Tensor::run_backward(&[y.sin().sum(None)], &[x], false, false).remove(0);
    vec![y, grad]
}

fn batch_norm(x: &Tensor) -> Tensor {
    x.batch_norm(None::<&Tensor>, None, None, None, true, 0.1, 1e-5, false)
}

fn causal_attention(x: &Tensor) -> Tensor {
    Tensor::scaled_dot_product_attention(x, x, x, None::<Tensor>, 0.0, true, None, false)
}

/// `count` indices below `len`.
fn numbers(count: i64, len: i64) -> Tensor {
    (Tensor::arange(count, (Kind::Int64, Device::Cpu)) * 5).remainder(len)
}

/// The elements of `x` as float32 rows of 36, and an index for each that is the same along it.
fn rows(x: &Tensor) -> (Tensor, Tensor) {
    let rows = x.to_kind(Kind::Float).reshape([-1, 36]);
    let index = numbers(1200, 70).unsqueeze(1).expand_as(&rows);
    (rows, index)
}

fn floats(x: &Tensor) -> Tensor {
    x.to_kind(Kind::Float)
}

/// An empty float32 tensor to draw into, from a generator that has just been seeded.
fn seeded(x: &Tensor) -> Tensor {
    tch::manual_seed(1);
    Tensor::empty(x.size(), (Kind::Float, Device::Cpu))
}

const SAMPLES: &[Sample] = &[
    ("sum", |x, _| vec![x.sum_dim_intlist(&[0, 2][..], false, None)]),
    ("mean", |x, _| vec![x.mean_dim(1, true, None)]),
    ("count_nonzero", |x, _| vec![x.count_nonzero(2)]),
    ("nonzero", |x, _| vec![x.nonzero()]),
    ("where", |x, mask| vec![x.where_self(mask, &x.get(0))]),
    ("eq", |x, _| vec![x.eq(0.25), x.eq_tensor(&x.get(1))]),
    ("ne", |x, _| vec![x.ne(0.25), x.ne_tensor(&x.get(1))]),
    ("lt", |x, _| vec![x.lt(0.25), x.lt_tensor(&x.get(1))]),
    ("le", |x, _| vec![x.le(0.25), x.le_tensor(&x.get(1))]),
    ("gt", |x, _| vec![x.gt(0.25), x.gt_tensor(&x.get(1))]),
    ("ge", |x, _| vec![x.ge(0.25), x.ge_tensor(&x.get(1))]),
    ("isnan", |x, _| vec![x.log().isnan()]),
    ("isinf", |x, _| vec![x.log().isinf()]),
    ("bitwise_and", |_, mask| vec![mask.bitwise_and_tensor(&mask.get(1))]),
    ("bitwise_or", |_, mask| vec![mask.bitwise_or_tensor(&mask.get(1))]),
    ("bitwise_xor", |_, mask| vec![mask.bitwise_xor_tensor(&mask.get(1))]),
    ("any", |_, mask| vec![mask.any_dim(1, false), mask.any()]),
    ("all", |_, mask| vec![mask.all_dim(1, false), mask.all()]),
    ("index", |x, mask| vec![x.index(&[Some(mask)])]),
    ("index_select", |x, _| vec![rows(x).0.index_select(0, &numbers(9, 6))]),
    ("index_put", |x, mask| vec![x.index_put(&[Some(mask)], &x.masked_select(mask), true)]),
    ("masked_select", |x, mask| vec![x.masked_select(mask)]),
    ("masked_scatter", |x, mask| vec![x.masked_scatter(mask, x)]),
    ("masked_fill", |x, mask| vec![x.masked_fill(mask, 7), x.copy().masked_fill_(mask, 7)]),
    ("copy", |x, mask| vec![x.transpose(0, 3).contiguous(), mask.to_kind(x.kind())]),
    ("argmax", |x, _| vec![x.argmax(1, false)]),
    ("argmin", |x, _| vec![x.argmin(None, false)]),
    ("max", |x, _| both(x.max_dim(2, false))),
    ("min", |x, _| both(x.min_dim(0, true))),
    ("amax", |x, _| vec![x.amax([0, 3], false)]),
    ("amin", |x, _| vec![x.amin([1], false)]),
    ("aminmax", |x, _| both(x.aminmax(1, false))),
    ("var", |x, _| both(x.var_mean_dim(&[0, 2, 3][..], true, false))),
    ("std", |x, _| vec![x.std(true)]),
    ("norm", |x, _| vec![x.linalg_norm(2, 1, false, None)]),
    ("add", |x, _| vec![x + x.get(1)]),
    ("sub", |x, _| vec![x - x.get(1)]),
    ("mul", |x, _| vec![x * x.get(1)]),
    ("div", |x, _| vec![x / x.get(1).exp()]),
    ("max_pool2d", |x, _| both(x.max_pool2d_with_indices(3, 2, 1, 1, false))),
    ("batch_norm", |x, _| both_passes(x, batch_norm)),
    ("mm", |x, _| vec![rows(x).0.narrow(0, 0, 3).mm(&rows(x).0.tr())]),
    ("addmm", |x, _| vec![rows(x).0.get(0).addmm(&rows(x).0.tr().narrow(0, 0, 3), &rows(x).0)]),
    ("mv", |x, _| vec![rows(x).0.mv(&rows(x).0.get(0))]),
    ("bmm", |x, _| vec![rows(x).0.view([-1, 3, 4]).bmm(&rows(x).0.view([-1, 4, 3]))]),
    ("baddbmm", |x, _| {
        let a = rows(x).0.view([6, 200, 36]);
        vec![a.narrow(2, 0, 1).baddbmm(&a, &a.mt(), 2, 3)]
    }),
    // With `min_elements` set, it takes calls on any processor.
    ("int_mm", |x, _| {
        let a = (rows(x).0 * 4).to_kind(Kind::Int8);
        vec![a.narrow(0, 0, 40).internal_int_mm(&a.tr())]
    }),
    ("convolution", |x, _| {
        let images = x.reshape([30, 1, 40, 36]);
        let taps = images.narrow(0, 0, 2).narrow(2, 0, 3).narrow(3, 0, 3).contiguous();
        let weights = floats(x).narrow(2, 0, 3).narrow(3, 0, 3).contiguous();
        // The first is an image filter, and the second a network's layer.
        vec![
            images.conv2d(&taps, None::<Tensor>, 1, 1, 1, 1),
            floats(x).conv2d(&weights, None::<Tensor>, 2, 1, 1, 1),
        ]
    }),
    ("attention", |x, _| both_passes(&(floats(x).contiguous() / 2), causal_attention)),
    ("bernoulli", |x, _| vec![seeded(x).bernoulli_float_(0.3)]),
    ("uniform", |x, _| vec![seeded(x).uniform_(0.0, 1.0)]),
    ("normal", |x, _| vec![seeded(x).normal_(1.0, 2.0)]),
    ("exponential", |x, _| vec![seeded(x).exponential_(2.0)]),
    ("randint", |x, _| vec![seeded(x).to_kind(Kind::Int64).random_from_(-5, 77)]),
    ("sort", |x, _| both(x.sort_stable(true, 2, true))),
    ("topk", |x, _| vec![x.contiguous().topk(3, 3, true, true).0]),
    ("median", |x, _| both(x.median_dim(2, false))),
    ("unique", |x, _| <[_; 3]>::from(rows(x).0.internal_unique2(true, true, true)).into()),
    ("isin", |x, _| vec![Tensor::isin(x, &x.get(0).get(0).get(0).narrow(0, 0, 5), false, false)]),
    ("scatter_add", |x, _| vec![rows(x).0.scatter_add(0, &rows(x).1, &rows(x).0)]),
    ("scatter_reduce", |x, _| {
        vec![rows(x).0.internal_scatter_reduce(0, &rows(x).1, &rows(x).0, "amax", false)]
    }),
    ("index_add", |x, _| vec![rows(x).0.index_add(0, &numbers(1200, 70), &rows(x).0)]),
    ("sqrt", |x, _| vec![floats(x).abs().sqrt()]),
    ("exp", |x, _| vec![floats(x).exp()]),
    ("log", |x, _| vec![floats(x).abs().log()]),
    ("tanh", |x, _| vec![floats(x).tanh()]),
    ("gelu", |x, _| vec![floats(x).gelu("tanh"), floats(x).gelu("none")]),
    ("silu", |x, _| both_passes(&floats(x), Tensor::silu)),
    ("softmax", |x, _| vec![floats(x).softmax(3, None)]),
    ("log_softmax", |x, _| vec![floats(x).log_softmax(1, None)]),
    ("grid_sample", |x, _| {
        vec![x.unsqueeze(0).grid_sampler_3d(&(x.reshape([1, 6, 5, -1, 3]) * 0.4), 0, 2, false)]
    }),
    ("interpolate", |x, _| vec![floats(x).upsample_bilinear2d([90, 50], false, None, None)]),
    ("avg_pool2d", |x, _| vec![floats(x).avg_pool2d(3, 2, 1, false, true, None)]),
];

fn every_override_matches_torch() {
    let names: Vec<_> = ours::calls_taken().unwrap().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, SAMPLES.iter().map(|sample| sample.0).collect::<Vec<_>>());
    tch::manual_seed(0);
    // Quarters have many ties and zeros.
    let quarters = Tensor::randint_low(-8, 9, [6, 5, 40, 36], (Kind::Double, Device::Cpu)) / 4;
    let layouts = [quarters.to_kind(Kind::Float), quarters.mt().contiguous().mt()];
    for x in &layouts {
        let mask = &x.gt(0.3);
        for (index, (name, call)) in SAMPLES.iter().enumerate() {
            let (theirs, taken) = (call(x, mask), || ours::calls_taken().unwrap()[index].1);
            for exact in [false, true] {
                let on = Acceleration { exact, min_elements: Some(0), ..Default::default() };
                let (before, off) = (taken(), ours::accelerate(on).unwrap());
                let found = call(x, mask);
                ours::accelerate(off).unwrap();
                assert!(exact || taken() > before, "{name} took no call");
                for (a, b) in found.iter().zip(&theirs) {
                    assert_eq!((a.kind(), a.stride()), (b.kind(), b.stride()), "{name}");
                    assert!(a.equal(b) || (!exact && a.allclose(b, 1e-5, 1e-5, false)), "{name}");
                }
            }
        }
    }
}

fn settings_act_at_once_and_come_back() {
    // Torch adds these in float32 alone, and so loses the ones.
    let terms = Tensor::ones([1 << 12, 2, 2, 2], (Kind::Float, Device::Cpu));
    let _ = terms.get(0).fill_(1 << 25);
    let total = || terms.sum_dim_intlist(&[0, 2][..], false, None);
    let (theirs, accurate) = (total(), ours::sum(&terms, &[0, 2], false, None).unwrap());
    assert!(!theirs.equal(&accurate));

    let on =
        Acceleration { skip: vec!["where".into()], min_elements: Some(0), ..Default::default() };
    let off = ours::accelerate(on.clone()).unwrap();
    assert_eq!(off, Acceleration { enabled: false, ..Default::default() });
    assert!(ours::is_accelerated().unwrap() && total().equal(&accurate));
    let unknown = Acceleration { skip: vec!["sin".into()], ..Default::default() };
    assert!(ours::accelerate(unknown).unwrap_err().to_string().contains("count_nonzero"));
    assert_eq!(ours::accelerate(off).unwrap(), on);
    assert!(!ours::is_accelerated().unwrap() && total().equal(&theirs));
}

#[test]
fn the_switch() {
    settings_act_at_once_and_come_back();
    every_override_matches_torch();
    ours::empty_cache().unwrap();
}

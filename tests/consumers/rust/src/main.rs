//! A program that uses the crate without torch.

use symsum::{Activation, Context, View, ViewMut};

fn main() -> symsum::Result<()> {
    let context = Context::new()?;
    let (mut x, mut total) = ([1.0f32, -2.0, -3.0, 4.0, 5.0, 6.0, -1.0, 0.5], [0.0f32; 2]);
    Activation::SymSum.forward_in_place(&context, &mut ViewMut::new(&mut x, &[2, 4])?, 1, None)?;
    assert_eq!(x, [-2.0, 0.0, 0.0, 2.0, 4.0, 6.0, 0.0, 0.5]);

    symsum::sum(&context, &View::new(&x, &[2, 4])?, &[1], &mut ViewMut::new(&mut total, &[2])?)?;
    assert_eq!(total, [0.0, 10.5]);
    println!("Rust consumer: ok");
    Ok(())
}

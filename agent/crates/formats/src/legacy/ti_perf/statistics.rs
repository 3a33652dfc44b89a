//! The running sums from which the realtime report takes its figures.

#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub count: u64,
    sum: f64,
    squares: f64,
}

impl Sums {
    pub fn add(&mut self, value: f64) {
        self.count += 1;
        self.sum += value;
        self.squares += value * value;
    }

    pub fn mean(&self) -> f64 {
        self.sum / self.count as f64
    }

    /// Events a second, if the values are microseconds between them.
    pub fn rate(&self) -> f64 {
        if self.count == 0 { 0.0 } else { 1e6 * self.count as f64 / self.sum }
    }

    /// 1 if all values are equal, and less the more they differ.
    pub fn smoothness(&self) -> f64 {
        if self.count == 0 { 1.0 } else { self.sum * self.sum / (self.count as f64 * self.squares) }
    }

    /// TI's root is seven Newton steps, so it is never below 0.00391. Its reports depend on that.
    pub fn deviation(&self) -> f64 {
        let variance = (self.squares / self.count as f64 - self.mean().powi(2)).max(0.0);
        (0..7).fold((variance + 1.0) / 2.0, |root, _| (root + variance / root) / 2.0)
    }
}

//! One channel of an image with its padding around it, in which every tap of every window is present.

use oarlock_ops::nn::Slide;

#[derive(Clone)]
pub(super) struct Plane {
    pub down: Slide,
    pub across: Slide,
    /// The distance between lines.
    pub pitch: usize,
    /// How far each tap is from a window's first.
    pub taps: Vec<usize>,
}

impl Plane {
    /// Its pitch is a multiple of `multiple`.
    pub fn new(down: Slide, across: Slide, multiple: usize) -> Self {
        let pitch = across.padded().next_multiple_of(multiple);
        let of_line =
            |line| (0..across.taps).map(move |tap| line * down.dilation * pitch + tap * across.dilation);
        Self { down, across, pitch, taps: (0..down.taps).flat_map(of_line).collect() }
    }

    pub fn image_len(&self) -> usize {
        self.down.image * self.across.image
    }

    pub fn result_len(&self) -> usize {
        self.down.result * self.across.result
    }

    pub fn padded_len(&self) -> usize {
        self.down.padded() * self.pitch
    }

    /// The scratch memory that a channel needs, which is none if it has no padding.
    pub fn room(&self) -> usize {
        if self.padded_len() == self.image_len() { 0 } else { self.padded_len() }
    }

    /// Where the first window of a line of the result starts.
    #[inline(always)]
    pub fn line_start(&self, line: usize) -> usize {
        line * self.down.stride * self.pitch
    }

    fn corner(&self) -> usize {
        self.down.before * self.pitch + self.across.before
    }

    /// The channels with `fill` around each.
    pub fn pad<'a>(&self, channels: &'a [f32], fill: f32, room: &'a mut [f32]) -> &'a [f32] {
        if room.is_empty() {
            return channels;
        }
        room.fill(fill);
        let width = self.across.image;
        for (image, padded) in channels.chunks(self.image_len()).zip(room.chunks_mut(self.padded_len())) {
            for (line, to) in image.chunks(width).zip(padded[self.corner()..].chunks_mut(self.pitch)) {
                to[..width].copy_from_slice(line);
            }
        }
        room
    }

    /// Has `add` add to padded channels of zeros, and leaves those in `channels` without their padding.
    #[inline(always)]
    pub fn collect(&self, channels: &mut [f32], room: &mut [f32], add: impl FnOnce(&mut [f32])) {
        let sums = if room.is_empty() { &mut *channels } else { &mut *room };
        sums.fill(0.0);
        add(sums);
        let width = self.across.image;
        for (image, padded) in channels.chunks_mut(self.image_len()).zip(room.chunks(self.padded_len())) {
            for (line, from) in image.chunks_mut(width).zip(padded[self.corner()..].chunks(self.pitch)) {
                line.copy_from_slice(&from[..width]);
            }
        }
    }
}

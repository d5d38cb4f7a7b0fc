// Alarm tones. As on bedside monitors, a higher priority has more pulses and repeats sooner.

import { MINUTE, SECOND } from "../shared/format.js";

// Each pulse is [start in seconds, pitch in hertz].
const FIVE = [
  [0, 880],
  [0.2, 880],
  [0.4, 880],
  [0.85, 880],
  [1.05, 880],
];
const BURSTS = {
  high: {
    every: 7 * SECOND,
    length: 0.13,
    pulses: [...FIVE, ...FIVE.map(([at, pitch]) => [at + 2, pitch])],
  },
  lost: {
    every: 7 * SECOND,
    length: 0.4,
    pulses: [
      [0, 988],
      [0.5, 659],
      [1, 988],
      [1.5, 659],
    ],
  },
  medium: {
    every: 20 * SECOND,
    length: 0.2,
    pulses: [
      [0, 587],
      [0.38, 587],
      [0.76, 587],
    ],
  },
  low: {
    every: MINUTE,
    length: 0.22,
    pulses: [
      [0, 440],
      [0.4, 349],
    ],
  },
};
const WORST_FIRST = Object.keys(BURSTS);
const PAUSE = 2 * MINUTE;

const audio = new AudioContext();
// Browsers keep a page silent until someone has touched it.
for (const name of ["pointerup", "keydown"])
  addEventListener(name, () => audio.resume(), { capture: true });

let last = { name: null, at: -Infinity };
let pause = { until: 0, covers: new Set() };
let current = new Map();

export const isBlocked = () => audio.state !== "running";
export const pausedFor = () => Math.max(pause.until - performance.now(), 0);

/** Quieten what is sounding now, on this screen only. Any new alarm ends the pause. */
export function togglePause() {
  pause = { until: pausedFor() ? 0 : performance.now() + PAUSE, covers: new Set(current.keys()) };
}

/** Call often, with the tone of everything that should sound, by a key that names it. */
export function sound(tones) {
  current = tones;
  // What stops and comes back is a new alarm.
  for (const key of pause.covers) if (!tones.has(key)) pause.covers.delete(key);
  if (pausedFor() && [...tones.keys()].some((key) => !pause.covers.has(key))) pause.until = 0;
  const wanted = new Set(tones.values());
  const name = WORST_FIRST.find((tone) => wanted.has(tone));
  if (!name || pausedFor() || isBlocked()) return void (last = { name: null, at: -Infinity });
  const isWorse = WORST_FIRST.indexOf(name) < WORST_FIRST.indexOf(last.name);
  if (isWorse || performance.now() - last.at >= BURSTS[name].every) {
    last = { name, at: performance.now() };
    play(name);
  }
}

export function play(name) {
  const { length, pulses } = BURSTS[name];
  for (const [offset, frequency] of pulses) {
    const at = audio.currentTime + 0.02 + offset;
    // A triangle's overtones make it easier to tell where the sound comes from.
    const [tone, volume] = [
      new OscillatorNode(audio, { type: "triangle", frequency }),
      new GainNode(audio, { gain: 0 }),
    ];
    for (const [gain, after] of [
      [0, 0],
      [0.6, 0.02],
      [0.6, length - 0.03],
      [0, length],
    ])
      volume.gain.linearRampToValueAtTime(gain, at + after);
    tone.connect(volume).connect(audio.destination);
    tone.start(at);
    tone.stop(at + length);
  }
}

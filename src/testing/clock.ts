/** How far each clock in use is ahead. The last is the one that was moved last, and `Date` shows its time. */
const offsetsMs = new Map<Clock, number>();
let installed: { real: DateConstructor; moved: DateConstructor } | undefined;

/** Moves `Date` for the whole process, so that an agent's own code agrees with its conversation. Time goes on from there. */
export class Clock {
  moveTo(time: number): void {
    // A test runner's fake timers may have come or gone since.
    if (installed?.moved !== Date) {
      const real = Date;
      const now = (): number => real.now() + (installed?.real === real ? ([...offsetsMs.values()].at(-1) ?? 0) : 0);
      const moved = new Proxy(real, {
        construct: (target, args, made) => Reflect.construct(target, args.length > 0 ? args : [now()], made),
        get: (target, key) => (key === "now" ? now : Reflect.get(target, key)),
      });
      installed = { real, moved };
      globalThis.Date = moved;
    }
    offsetsMs.delete(this);
    offsetsMs.set(this, time - installed.real.now());
  }

  restore(): void {
    offsetsMs.delete(this);
    if (offsetsMs.size === 0 && installed?.moved === Date) globalThis.Date = installed.real;
  }
}

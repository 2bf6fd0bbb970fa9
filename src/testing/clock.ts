/**
 * How far ahead each clock in use is. `Date` shows the time of the last entry, which is the clock that was moved last.
 */
const offsetsMs = new Map<Clock, number>();
let installed: { real: DateConstructor; moved: DateConstructor } | undefined;

/**
 * Moves `Date` for the whole process, so that an agent's own code and its conversation see the same time. The clock
 * keeps running after a move.
 */
export class Clock {
  moveTo(time: number): void {
    // A test runner may have installed or removed fake timers since the last move.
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

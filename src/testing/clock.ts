/** Moves `Date` for the whole process, so that an agent's own code agrees with its conversation. Time goes on from there. */
export class Clock {
  #real: DateConstructor | undefined;
  #offsetMs = 0;

  moveTo(time: number): void {
    if (!this.#real) {
      const real = Date;
      const now = (): number => real.now() + this.#offsetMs;
      this.#real = real;
      globalThis.Date = new Proxy(real, {
        construct: (target, args, made) => Reflect.construct(target, args.length > 0 ? args : [now()], made),
        get: (target, key) => (key === "now" ? now : Reflect.get(target, key)),
      });
    }
    this.#offsetMs = time - this.#real.now();
  }

  restore(): void {
    if (this.#real) globalThis.Date = this.#real;
    this.#real = undefined;
    this.#offsetMs = 0;
  }
}

import * as z from "zod";

/** What every system is given besides its object. */
export interface Settings {
  PROVIDER_URL: string;
  API_TOKEN: string;
}

/** The agent that every system runs. */
export const sums = {
  model: "bench",
  instructions: "You do sums.",
  description: "Add two numbers",
  schema: z.object({ a: z.number(), b: z.number() }),
  add: ({ a, b }: { a: number; b: number }): number => a + b,
};

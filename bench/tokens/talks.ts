// The conversations whose input tokens are billed. Every system is given the same words.
import * as z from "zod";

export interface Talk {
  title: string;
  turns: number;
  /** Steps of tool calls in each turn, before the one with the answer. */
  toolSteps: number;
  callsPerStep: number;
  resultTokens: number;
  contextWindow: number;
  /** The most that turnlog may pay, in times the least. */
  target: number;
}

const usual = { toolSteps: 2, callsPerStep: 1, resultTokens: 600, contextWindow: 200_000 };

export const talks: Talk[] = [
  { ...usual, title: "30 turns, with tools and changing facts", turns: 30, target: 1.1 },
  {
    ...usual,
    title: "10 turns, 30 parallel calls a step",
    turns: 10,
    callsPerStep: 30,
    resultTokens: 150,
    target: 1.1,
  },
  { ...usual, title: "200 turns in a window of 100,000", turns: 200, contextWindow: 100_000, target: 1.3 },
];

const SENTENCE = " The order left the warehouse on Monday and should arrive within three working days.";

/** About `tokens` of prose, which `label` makes unlike any other. */
export function prose(label: string, tokens: number): string {
  return `${label.padEnd(4 * tokens - 1, SENTENCE)}.`;
}

export const instructions = prose("Instructions.", 2_000);
export const toolSchema = z.object({ query: z.string() });
export const toolDescriptions = Array.from({ length: 10 }, (_, index): [name: string, description: string] => [
  `look_up_${index}`,
  prose(`Tool ${index}.`, 80),
]);
export const question = (turn: number): string => prose(`Question ${turn}.`, 60);
export const answer = (turn: number): string => prose(`Answer ${turn}.`, 200);
/** They change every third turn. */
export const facts = (turn: number): string => prose(`Basket ${Math.floor(turn / 3)}.`, 100);

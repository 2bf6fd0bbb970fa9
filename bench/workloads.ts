import type { App, Turn } from "./app.ts";
import type { Reply } from "./script.ts";
import type { SystemId } from "./systems.ts";

/** The measured part of a workload. CPU is divided among the turns it gives, if it gives any. */
export type Action = () => Promise<Turn[]>;

/** One row of the tables. To measure something at two sizes, list it twice. */
export interface Workload {
  id: string;
  title: string;
  without?: SystemId;
  /** The systems that ask Claude run it too. */
  claude?: boolean;
  /** It is also measured in a lightly used isolate. */
  light?: boolean;
  rounds: number;
  actionsPerRound: number;
  /** It mostly waits, so the systems run it at the same time, and once less: no round is spent on warming up. */
  slow?: boolean;
  /** The target for the rows that a turn writes. */
  maxRows?: number;
  /** Unmeasured set-up. With `alone`, the action must keep to one conversation. */
  prepare(app: App, alone: boolean): Promise<Action>;
}

const short: Reply = { deltas: 20 };

/** The second turn of one conversation, or of several at once. */
function secondTurn(reply: Reply, atOnce = 1): Workload["prepare"] {
  return async (app, alone) => {
    const conversations = Array.from({ length: alone ? 1 : atOnce }, () => app.conversation());
    for (const conversation of conversations) await conversation.turn(short);
    return () => Promise.all(conversations.map((conversation) => conversation.turn(reply)));
  };
}

export const workloads: Workload[] = [
  {
    id: "new",
    title: "new conversation, 20 deltas",
    light: true,
    rounds: 9,
    actionsPerRound: 5,
    maxRows: 14,
    prepare: async (app) => async () => [await app.conversation().turn(short)],
  },
  {
    id: "next",
    title: "next turn, 20 deltas",
    claude: true,
    light: true,
    rounds: 9,
    actionsPerRound: 5,
    maxRows: 5,
    prepare: secondTurn(short),
  },
  {
    id: "burst",
    title: "1,000 deltas at once",
    claude: true,
    light: true,
    rounds: 9,
    actionsPerRound: 1,
    maxRows: 5,
    prepare: secondTurn({ deltas: 1000 }),
  },
  {
    id: "tools",
    title: "5 tool steps",
    without: "limit",
    claude: true,
    light: true,
    rounds: 9,
    actionsPerRound: 4,
    maxRows: 10,
    prepare: secondTurn({ ...short, toolSteps: 5 }),
  },
  {
    id: "history",
    title: "after 400 messages",
    light: true,
    rounds: 9,
    actionsPerRound: 2,
    async prepare(app) {
      const conversation = app.conversation("history");
      while (conversation.turns < 200) await conversation.turn(short);
      return async () => [await conversation.turn(short)];
    },
  },
  {
    id: "parallel",
    title: "25 at once, 200 deltas 10 ms apart",
    rounds: 3,
    actionsPerRound: 1,
    prepare: secondTurn({ deltas: 200, gapMs: 10 }, 25),
  },
  // At a real model's pace, time awake and the alarms of a running turn show in the bill.
  {
    id: "long",
    title: "1,000 deltas over 20 s",
    rounds: 3,
    actionsPerRound: 1,
    slow: true,
    prepare: secondTurn({ deltas: 1000, gapMs: 20 }),
  },
];

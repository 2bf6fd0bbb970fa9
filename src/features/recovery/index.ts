// Answers without the parts of the history that a provider refuses, and puts them back once the provider accepts them.

import type { Feature } from "../../kernel/feature.ts";
import { recover } from "./middleware.ts";
import { reduceRecovery } from "./state.ts";

export const recovery: Feature = { reduce: reduceRecovery, aroundReply: recover };

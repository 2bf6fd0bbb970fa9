/** One line of an owner's list. `created` is epoch milliseconds. */
export type ListedConversation = { id: string; title: string; created: number };

/** A page of an owner's conversations, newest first. If there are more, pass `before` to get them. */
export interface ConversationList {
  conversations: ListedConversation[];
  before?: string;
}

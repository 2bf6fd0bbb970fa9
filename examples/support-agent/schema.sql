CREATE TABLE usage (user TEXT, day TEXT, tokens INTEGER NOT NULL, PRIMARY KEY (user, day));
CREATE TABLE refunds (id TEXT PRIMARY KEY, customer TEXT NOT NULL, order_id TEXT NOT NULL, cents INTEGER NOT NULL);

-- The billing example's own tables. hooklatch makes its schema by itself.
CREATE TABLE balances (customer text, currency text, paid bigint NOT NULL, PRIMARY KEY (customer, currency));
CREATE TABLE plans (customer text PRIMARY KEY, plan text, version bigint NOT NULL);

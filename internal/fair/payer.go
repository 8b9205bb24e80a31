package fair

import "context"

// Payer says whose quota a query counts against. The zero value is the node itself, which has no quota.
type Payer struct {
	database *Database
	sender   Sender
}

type payerKey struct{}

// Payer returns the payer for a sender's requests.
func (d *Database) Payer(sender Sender) Payer { return Payer{d, sender} }

// Attach returns a context under which [InTurn] runs queries in the payer's turns.
func (p Payer) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, payerKey{}, p)
}

// PayerOf returns whom a context's queries are for.
func PayerOf(ctx context.Context) Payer {
	payer, _ := ctx.Value(payerKey{}).(Payer)
	return payer
}

// InTurn is [Database.Do] for the context's payer. It is for code that serves both clients and the node. Calls must not nest.
func InTurn(ctx context.Context, query func() error) error {
	if p := PayerOf(ctx); p.database != nil {
		return p.database.Do(ctx, p.sender, query)
	}
	return query()
}

// Package schema is the input of the generated ent client.
package schema

import (
	"entgo.io/ent"
	"entgo.io/ent/schema/field"
)

// Account is a row of the table accounts.
type Account struct{ ent.Schema }

// Fields lists the columns besides the id.
func (Account) Fields() []ent.Field { return []ent.Field{field.Int64("balance")} }

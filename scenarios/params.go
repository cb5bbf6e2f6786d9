package scenarios

// Params maps a scenario's parameters to their values.
type Params map[string]Value

// Value is a parameter's value in canonical text: a number in decimal, true, false or a word.
type Value string

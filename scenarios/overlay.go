package scenarios

import "reflect"

// overlay returns base with every field that over sets.
func overlay[T Attributes | Posting](base T, over *T) T {
	if over == nil {
		return base
	}
	into, from := reflect.ValueOf(&base).Elem(), reflect.ValueOf(*over)
	for i := range from.NumField() {
		if !from.Field(i).IsZero() {
			into.Field(i).Set(from.Field(i))
		}
	}
	return base
}

package stacks

import (
	"reflect"
	"testing"
	"time"
)

func TestEqualComparesEveryFieldOfASample(t *testing.T) {
	for i := range reflect.TypeFor[Sample]().NumField() {
		var changed Sample
		switch field := reflect.ValueOf(&changed).Elem().Field(i); field.Kind() {
		case reflect.Pointer:
			field.Set(reflect.New(field.Type().Elem()))
		case reflect.Map:
			field.Set(reflect.MakeMap(field.Type()))
			field.SetMapIndex(reflect.Zero(field.Type().Key()), reflect.Zero(field.Type().Elem()))
		case reflect.Bool:
			field.SetBool(true)
		default:
			field.Set(reflect.ValueOf(1).Convert(field.Type()))
		}
		if same := changed; changed.Equal(&Sample{}) || !changed.Equal(&same) {
			t.Errorf("Equal does not compare %s", reflect.TypeFor[Sample]().Field(i).Name)
		}
	}
}

func TestShiftLeavesOtherCopiesOfARound(t *testing.T) {
	round := Round{Time: 5 * time.Second, Wakeups: []Wakeup{{Time: 4 * time.Second}}}
	shifted := round
	shifted.Shift(-time.Second)
	if shifted.Time != 4*time.Second || shifted.Wakeups[0].Time != 3*time.Second || round.Wakeups[0].Time != 4*time.Second {
		t.Errorf("%+v became %+v", round, shifted)
	}
}

package session

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/bridge"
	"pgcast/bridge/authz"
)

var (
	allow    = answer{allowed: true}
	deny     = answer{}
	noAnswer = answer{err: bridge.ErrBusy}
)

func TestNoMessageOvertakesTheAcknowledgement(t *testing.T) {
	withSession(t, func(f *fixture) {
		f.onAccepted = func() {
			sending := make(chan struct{})
			go func() {
				close(sending)
				f.sendStored("first")
			}()
			<-sending
			for range 10_000 {
				runtime.Gosched() // The sender blocks on a mutex, which synctest cannot wait for.
			}
		}
		joined := f.startJoining()
		f.nextCheck("ann", authz.ReadBroadcast) <- allow
		require.NoError(f.t, joined())
		f.expect("accepted", "first")
	})
}

func TestARevocationDuringTheFirstCheckIsNotLost(t *testing.T) {
	withSession(t, func(f *fixture) {
		joined := f.startJoining()
		stale := f.nextCheck("ann", authz.ReadBroadcast)
		f.revoke("ann")
		stale <- allow
		require.NoError(f.t, joined())
		f.sendStored("secret")
		f.sendUnstored("secret", 1)
		f.nextCheck("ann", authz.ReadBroadcast) <- deny
		f.expect("accepted", "ended: Unauthorized")
	})
}

func TestAGapDuringTheFirstCheckFailsTheJoin(t *testing.T) {
	withSession(t, func(f *fixture) {
		joined := f.startJoining()
		first := f.nextCheck("ann", authz.ReadBroadcast)
		f.hub.Missed(func(bridge.Topic) bool { return true }, bridge.ErrGap)
		first <- allow
		require.Equal(f.t, errMissed, AsRefusal(joined()))
		require.Nil(f.t, f.session.Joined(testTopic.Name))
	})
}

func TestMessagesWaitForACheckThatBeganAfterTheLastRevocation(t *testing.T) {
	withSession(t, func(f *fixture) {
		f.join()
		f.revoke("bob")
		f.sendStored("before")
		f.expect("before")

		f.revoke("ann")
		stale := f.nextCheck("ann", authz.ReadBroadcast)
		f.sendUnstored("unstored", 1)
		f.sendStored("one")
		f.revoke("ann")
		f.revoke("ann")
		f.sendStored("two")
		stale <- allow
		f.expect()
		f.nextCheck("ann", authz.ReadBroadcast) <- allow
		f.expect("unstored", "one", "two")
	})
}

func TestARevocationThatGetsNoAnswerEndsTheJoin(t *testing.T) {
	withSession(t, func(f *fixture) {
		f.join()
		f.revoke("ann")
		f.sendStored("secret")
		f.nextCheck("ann", authz.ReadBroadcast) <- noAnswer
		f.expect("ended: ServerBusy")
	})
}

func TestARevocationOfATokenThatIsBeingCheckedIsNotLost(t *testing.T) {
	withSession(t, func(f *fixture) {
		join := f.join()
		go join.Refresh(f.t.Context(), f.token("bob", time.Hour))
		stale := f.nextCheck("bob", authz.ReadBroadcast)
		f.revoke("bob")
		recheck := f.nextCheck("bob", authz.ReadBroadcast)
		f.sendUnstored("secret", 1)
		stale <- allow
		f.expect()
		recheck <- deny
		f.expect("ended: Unauthorized")
	})
}

func TestALateAnswerAboutAReplacedTokenChangesNothing(t *testing.T) {
	for _, late := range []answer{allow, deny, noAnswer} {
		withSession(t, func(f *fixture) {
			join := f.join()
			f.revoke("ann")
			overtaken := f.nextCheck("ann", authz.ReadBroadcast)
			f.sendUnstored("waited", 1)
			go join.Refresh(f.t.Context(), f.token("bob", time.Hour))
			f.nextCheck("bob", authz.ReadBroadcast) <- allow
			f.expect("waited")
			overtaken <- late
			f.expect()

			f.revoke("ann")
			f.sendStored("for bob")
			f.expect("for bob")
		})
	}
}

func TestAnEarlyAnswerAboutTheOldTokenDoesNotUndoARefresh(t *testing.T) {
	withSession(t, func(f *fixture) {
		join := f.join()
		f.revoke("ann")
		old := f.nextCheck("ann", authz.ReadBroadcast)
		go join.Refresh(f.t.Context(), f.token("bob", time.Hour))
		stale := f.nextCheck("bob", authz.ReadBroadcast)
		old <- allow
		f.expect()
		f.revoke("bob")
		recheck := f.nextCheck("bob", authz.ReadBroadcast)
		stale <- allow
		f.sendStored("secret")
		f.expect()
		recheck <- deny
		f.expect("ended: Unauthorized")
	})
}

func TestALateDenialOfAReplacedTokenLeavesTheNewMember(t *testing.T) {
	withSession(t, func(f *fixture) {
		join := f.join()
		allowReads := func(subject string) {
			f.nextCheck(subject, authz.ReadBroadcast) <- allow
			f.nextCheck(subject, authz.ReadPresence) <- allow
		}
		tracked := inBackground(func() error { return join.Track(f.t.Context(), []byte("{}")) })
		f.nextCheck("ann", authz.WritePresence) <- allow
		allowReads("ann")
		f.nextCheck("ann", authz.WritePresence) <- allow
		require.NoError(f.t, tracked())
		f.expect("members", "member joined")

		f.revoke("ann")
		allowReads("ann")
		late := f.nextCheck("ann", authz.WritePresence)
		go join.Refresh(f.t.Context(), f.token("bob", time.Hour))
		allowReads("bob")
		f.nextCheck("bob", authz.WritePresence) <- allow
		f.expect("member joined")
		late <- deny
	})
}

func TestALeaveDuringACheckIsFinal(t *testing.T) {
	for _, late := range []answer{allow, deny} {
		withSession(t, func(f *fixture) {
			join := f.join()
			f.revoke("ann")
			pending := f.nextCheck("ann", authz.ReadBroadcast)
			f.sendStored("stored")
			f.sendUnstored("unstored", 1)
			join.Leave()
			pending <- late
		})
	}
}

func TestTooManyWaitingMessagesEndTheJoinOnce(t *testing.T) {
	withSession(t, func(f *fixture) {
		f.join()
		f.revoke("ann")
		pending := f.nextCheck("ann", authz.ReadBroadcast)
		for range 3 {
			f.sendUnstored("large", 2<<20)
		}
		f.sendUnstored("after the loss", 1)
		pending <- allow
		f.expect("ended: MessagesMissed")
	})
}

func TestAJoinLastsAsLongAsItsLatestToken(t *testing.T) {
	withSession(t, func(f *fixture) {
		join := f.join()
		go join.Refresh(f.t.Context(), f.token("ann", 2*time.Hour))
		f.nextCheck("ann", authz.ReadBroadcast) <- allow
		time.Sleep(2*time.Hour - time.Second)
		f.sendStored("in time")
		time.Sleep(time.Second)
		f.sendStored("too late")
		f.expect("in time", "ended: InvalidJWTToken")
	})
}

func TestAWritePermissionThatWasRevokedDuringItsCheckIsNotKept(t *testing.T) {
	withSession(t, func(f *fixture) {
		join := f.join()
		publish := func() func() error {
			return inBackground(func() (err error) {
				join.Publish(f.t.Context(), Broadcast{Event: "mine"}, func(outcome error) { err = outcome })
				return err
			})
		}
		published := publish()
		stale := f.nextCheck("ann", authz.WriteBroadcast)
		f.revoke("ann")
		f.nextCheck("ann", authz.ReadBroadcast) <- allow
		synctest.Wait()
		stale <- allow
		require.NoError(f.t, published())

		published = publish()
		f.nextCheck("ann", authz.WriteBroadcast) <- deny
		require.ErrorIs(f.t, published(), ErrWriteDenied)
		require.ErrorIs(f.t, publish()(), ErrWriteDenied, "the answer is cached")
	})
}

func TestAMemberWhoIsRevokedWhileTrackingDoesNotStay(t *testing.T) {
	withSession(t, func(f *fixture) {
		join := f.join()
		tracked := inBackground(func() error { return join.Track(f.t.Context(), []byte("{}")) })
		stale := f.nextCheck("ann", authz.WritePresence)
		f.revoke("ann")
		f.nextCheck("ann", authz.ReadBroadcast) <- allow
		synctest.Wait()
		stale <- allow
		f.nextCheck("ann", authz.ReadBroadcast) <- allow
		f.nextCheck("ann", authz.ReadPresence) <- allow
		f.nextCheck("ann", authz.WritePresence) <- deny
		require.ErrorIs(f.t, tracked(), ErrWriteDenied)
		f.expect("members", "member joined", "member left")
	})
}

func TestNothingIsDeliveredBetweenTheEndOfAJoinAndItsRelease(t *testing.T) {
	withSession(t, func(f *fixture) {
		join := f.join()
		join.end()
		f.revoke("ann")
		f.sendStored("secret")
		f.sendUnstored("secret", 1)
		join.release()
	})
}

func TestTheAnswerWithMembersTakesThePlaceOfChangesThatWait(t *testing.T) {
	withSession(t, func(f *fixture) {
		joined := inBackground(func() error {
			_, err := f.session.Join(f.t.Context(), Request{Topic: testTopic, Presence: true}, f)
			return err
		})
		f.nextCheck("ann", authz.ReadBroadcast) <- allow
		f.nextCheck("ann", authz.ReadPresence) <- allow
		require.NoError(f.t, joined())
		f.expect("accepted", "members")

		join := f.session.Joined(testTopic.Name)
		f.revoke("ann")
		pending := f.nextCheck("ann", authz.ReadBroadcast)
		require.NoError(f.t, join.subscription.Track("key", "", []byte("{}")))
		f.sendUnstored("waited", 1)
		join.AnswerWithMembers("1")
		f.expect("members")
		pending <- allow
		f.nextCheck("ann", authz.ReadPresence) <- allow
		f.expect("waited")
	})
}

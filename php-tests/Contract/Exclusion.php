<?php

namespace BatonTests\Contract;

use function BatonTests\Support\increment;
use function BatonTests\Support\isFree;

trait Exclusion
{
    public function testCountFromManyProcessesIsExact()
    {
        $at = $this->at;
        $this->race(8, function () use ($at) {
            for ($i = 0; $i < 150; $i++) {
                $at->lock()->synchronized(fn () => increment($at->file('count'), $i % 2));
            }
        });
        self::assertStringEqualsFile($at->file('count'), '1200');
    }

    public function testWaiterEntersOnlyAfterTheRelease()
    {
        $at = $this->at;
        $holder = $this->holder(fn () => $at->lock());
        $waiter = $this->waiter($at->lock(), fn () => $at->lock());
        self::assertTrue($waiter->isSilent());
        self::release($holder);
        self::assertSame('in', $waiter->next());
        self::assertFalse(isFree($at->lock()));
    }

    public function testDifferentNamesDoNotConflict()
    {
        $at = $this->at;
        $this->holder(fn () => $at->lock('a'));
        foreach (['b', 'A', 'a ', 'a:1', 'aa'] as $name) {
            self::assertTrue(isFree($at->lock($name)), $name);
        }
    }

    public function testBusyLockRunsTheAlternative()
    {
        $at = $this->at;
        $holder = $this->holder(fn () => $at->lock());
        self::assertNull($at->lock()->trySynchronized(fn () => 'ran'));
        self::assertSame('busy', $at->lock()->trySynchronized(fn () => 'ran', fn () => 'busy'));
        self::release($holder);
        self::assertSame('ran', $at->lock()->trySynchronized(fn () => 'ran', fn () => 'busy'));
    }
}

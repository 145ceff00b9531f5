<?php

namespace BatonTests\Host;

use BatonTests\Support\Place;
use BatonTests\Support\TestCase;

/** Root's cron job and the web server's user, with umask 077. */
final class UsersTest extends TestCase
{
    private const NOBODY = 65534;

    public static function cases()
    {
        foreach (['mutex', 'flock'] as $kind) {
            yield "$kind, root first" => [$kind, 0, self::NOBODY];
            yield "$kind, root second" => [$kind, self::NOBODY, 0];
            yield "$kind, two users" => [$kind, self::NOBODY - 1, self::NOBODY];
        }
    }

    private function user($uid, Place $at, $group)
    {
        $ini = ['baton.table' => $at->file('table'), 'baton.table_size' => '3M', 'baton.group' => $group];
        return $this->contender(function () use ($uid, $at) {
            class_exists(\BatonTests\Support\Holder::class);
            umask(077);
            $uid && posix_setgid(65534) && posix_setuid($uid);
            return $at->lock(timeout: 0.05);
        }, $ini);
    }

    /** @dataProvider cases */
    public function testUsersOfTheGroupExcludeEachOther($kind, $first, $second)
    {
        self::needsRoot();
        $at = new Place($kind);
        chmod($at->directory, 01777);
        $group = posix_getgrgid(self::NOBODY)['name'];
        self::assertSame('in', $this->user($first, $at, $group)->next());
        self::assertStringContainsString('TimeoutException', $this->user($second, $at, $group)->next());
    }

    /** @dataProvider cases */
    public function testWithoutTheGroupTheSecondIsToldWhatToSet($kind, $first, $second)
    {
        self::needsRoot();
        $at = new Place($kind);
        self::assertSame('in', $this->user($first, $at, '')->next());
        $expected = $second === 0 ? '/TimeoutException/' : '/UnavailableException.*baton.group/';
        self::assertMatchesRegularExpression($expected, $this->user($second, $at, '')->next());
    }

    public function testTableFromBeforeTheSettingIsSharedByItsOwner()
    {
        self::needsRoot();
        $at = new Place('mutex');
        self::assertSame('in', $this->user(0, $at, '')->next());
        $this->user(0, $at, self::NOBODY)->next();
        self::assertStringContainsString('TimeoutException', $this->user(self::NOBODY, $at, self::NOBODY)->next());
    }
}

<?php

namespace BatonTests\Bridges\Support;

use Baton\Mutex;

use function BatonTests\Support\thrown;

trait Routes
{
    public function testBusyRouteAnswers409AndTellsTheClientNothing()
    {
        $app = $this->app();
        $app->command('shop:open');
        $guard = (new Mutex("{$app->scope}pay:7"))->acquire();
        [$busy, $other] = $app->run(fn () => [$app::post('/pay/7'), $app::post('/pay/8')]);
        self::assertSame([409, '1', 410], [$busy[0], $busy[2], $other[0]]);
        self::assertDoesNotMatchRegularExpression('/pay:7|pid|\.php/', $busy[1]);
        $guard->release();
    }

    public function testCheckoutLocksTheBuyerAndTheGoodsHoweverTheyAreSpelt()
    {
        $app = $this->app();
        $names = ['goods:7', 'goods:sku-a', 'goods:123456789012345678901234', 'user:3', 'pay:7'];
        $guards = array_map(fn ($name) => (new Mutex($app->scope . $name))->acquire(), $names);
        [$busy, $free, $others] = $app->run(function () use ($app) {
            $app::route('checkout', fn () => 'Bought', 'checkout');
            $app::route($app instanceof LaravelApp ? 'any/{id}' : 'any/:id', fn () => 'Paid', 'pay:{id}');
            $buy = fn ($goods) => $app::post('/checkout', ['goods' => $goods], 1)[0];
            $busy = [7, '7', '07', '+7', ' 7 ', '7.0', 7.0, '0.7e1', [8, 7], 'SKU-A', '0123456789012345678901234'];
            return [
                array_unique(array_map($buy, $busy)),
                array_unique(array_map($buy, [8, 0, '70', '7-1', '123456789012345678901235', range(8, 207)])),
                [
                    'the buyer' => $app::post('/checkout', ['goods' => 8, 'user' => 1], 3)[0],
                    'a user in the input' => $app::post('/checkout?user=3', ['goods' => 8, 'user' => 3], 1)[0],
                    'the query' => $app::post('/checkout?goods=7', [], 1)[0],
                    'the query beside the body' => $app::post('/checkout?goods=7', ['goods' => 8], 1)[0],
                    'the route' => $app::post('/any/07', ['id' => 8])[0],
                ],
            ];
        });
        self::assertSame([[409], [200]], [$busy, $free]);
        self::assertSame([409, 200, 409, 409, 409], array_values($others), json_encode($others));
        array_map(fn ($guard) => $guard->release(), $guards);
    }

    public function testRequestThatDoesNotSayWhatToLockIsTheClientsError()
    {
        $app = $this->app(['rules' => ['pairs' => ['pair:{left}:{right}']]]);
        [$guest, $bad, $missing, $pairs] = $app->run(function () use ($app) {
            $app::route('checkout', fn () => 'Bought', 'checkout');
            $app::route('pairs', fn () => 'Paired', 'pairs');
            $buy = fn ($goods) => $app::post('/checkout', ['goods' => $goods], 1)[0];
            $bad = [null, '', ' ', [], true, [[1]], [1, null], str_repeat('x', 129), range(1, 201), [7 => 2]];
            return [
                $app::post('/checkout', ['user' => 1])[0],
                array_unique(array_map($buy, $bad)),
                $app::post('/checkout', [], 1)[1],
                $app::post('/pairs', ['left' => range(1, 30), 'right' => range(1, 30)])[0],
            ];
        });
        self::assertSame([401, [422], 422], [$guest, $bad, $pairs]);
        self::assertStringNotContainsString('Bought', $missing);
        self::assertDoesNotMatchRegularExpression('/error/i', $app->log());
    }

    public function testBusyLockThatNobodyCatchesIs409Or429AndNoError()
    {
        [$app, $baton] = [$this->app(), static::FACADE];
        $guard = (new Mutex("{$app->scope}secret"))->acquire();
        [$late, $full] = $app->run(function () use ($app, $baton) {
            $app::route('late', fn () => $baton::lock('secret', 0)->synchronized('time'));
            $app::route('full', fn () => $baton::lock('secret', maxWaiters: 0)->synchronized('time'));
            return [$app::post('/late'), $app::post('/full')];
        });
        self::assertSame([409, '1', 429, '1'], [$late[0], $late[2], $full[0], $full[2]]);
        self::assertDoesNotMatchRegularExpression('/secret|pid|\.php/', $late[1] . $full[1]);
        self::assertDoesNotMatchRegularExpression('/error/i', $app->log());
        $guard->release();
    }

    public function testMisspeltRuleIsAnErrorThatNamesTheRules()
    {
        [$app, $baton] = [$this->app(['rules' => ['report' => ['report']]]), static::FACADE];
        $statuses = function () use ($app) {
            $texts = ['chekout', 'report', 'cron:daily', 'checkout:5', ' cron:daily', 'goods:<goods>', 'goods::goods'];
            array_map(fn ($text, $at) => $app::route("to$at", fn () => 'ran', $text), $texts, array_keys($texts));
            return array_map(fn ($at) => $app::post("/to$at")[0], array_keys($texts));
        };
        self::assertSame([500, 200, 200, 500, 500, 500, 500], $app->run($statuses));
        self::assertStringContainsString('"chekout". The "rules" setting has: "checkout", "report"', $app->log());
        $app->configure('baton', ['rules' => ['cron:dayly' => ['x']]]);
        self::assertSame([500, 200, 500, 500, 500, 500, 500], $app->run($statuses));
        [$refusal, $result] = $app->run(function () use ($baton) {
            $refusal = thrown(fn () => $baton::transaction('checkout', 'time'));
            return [$refusal->getMessage(), $baton::transaction('report', fn () => 'ran')];
        });
        self::assertStringContainsString('"checkout" is a rule. Pass Baton::rule(', $refusal);
        self::assertSame('ran', $result);
    }

    public function testMiddlewareWaitsAsLongAsItsRuleSays()
    {
        $app = $this->app(['rules' => ['slow' => ['slow', 'timeout' => 0.03]]]);
        $guard = (new Mutex("{$app->scope}slow"))->acquire();
        self::assertSame(409, $app->run(function () use ($app) {
            $app::route('slow', fn () => 'ran', 'slow');
            return $app::post('/slow')[0];
        }));
        self::assertStringContainsString('Timed out after 0.03 s', $app->log());
        $guard->release();
    }

    public function testHolderIsTheClosuresLineOrTheRoute()
    {
        [$app, $baton] = [$this->app(), static::FACADE];
        $file = current(glob("$app->directory/route*/shop.php"));
        file_put_contents($file, sprintf(<<<'PHP'
            $show = fn ($holder) => "$holder->file:$holder->line";
            $holder = fn ($name) => $show(%1$s::lock($name)->status()->holders[0]);
            %2$s::route('guarded/%3$s', fn () => $holder('guarded:7'), 'guarded:{order}');
            Route::post('closure', fn () => %1$s::transaction('a', fn () => $holder('a')));

            PHP, "\\$baton", '\\' . $app::class, $app instanceof LaravelApp ? '{order}' : ':order'), FILE_APPEND);
        [$closure, $route] = $app->run(fn () => [$app::post('/closure')[1], $app::post('/guarded/7')[1]]);
        self::assertStringContainsString("$file:" . count(file($file)), stripslashes($closure));
        self::assertMatchesRegularExpression('~POST /guarded/.order.:0~', stripslashes($route));
    }
}

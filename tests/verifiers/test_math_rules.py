"""Each kind of math answer, with right answers and near misses. The labels are a model's."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import read_jsonl, score
from verihub import Task
from verihub.core.protocols import NoGold
from verihub.verifiers.catalog import build_verifier

# A line that starts with ? is the question of the lines below it. Each of those is a gold, then answers that are
# right (+) or wrong (!), parted by two or more spaces.
CASES = {}
CASES["function application"] = r"""
? Differentiate.
\sin x \cdot \cos x   + \cos x\sin x   + \frac{\sin 2x}{2}   + \sin(x)\cos(x)   + \sin{x}\cos{x}   ! \sin(x\cos x)
\cos(3t)   + \cos 3t   ! \cos t \cdot 3   ! \cos t \times 3   ! \cos(t)3   ! \cos^3 t
2^x \ln 2   + \ln 2 \cdot 2^x   + \ln(2) 2^x   + (\ln 2)2^x   ! \ln(2 \cdot 2^x)
e^x \sin x   + \sin x \cdot e^x   + \sin x \, e^x   + exp(x)*sin(x)   ! \sin(xe^x)
\frac{\ln x}{x}   + \ln x / x   + \ln x \cdot \frac1x   + x^{-1}\ln x   ! \ln 1   ! 0
\sec^2 x   + 1+\tan^2 x   + \frac{1}{\cos^2(x)}   + \operatorname{sec}^2 x   + \sec(x)^2   ! \sec x^2   ! \sec 2x
\arctan x   + \tan^{-1} x   + \operatorname{arctg} x   + arctan(x)   ! \cot x   ! \frac{1}{\tan x}
\sin x (1+\cos x)   + \sin x + \sin x\cos x   ! \sin(x+x\cos x)
\log_2 3 \cdot \log_3 8   + 3   ! \log_2(3\log_3 8)
A\cos\omega t   + A\cos(\omega t)   ! At\cos\omega
f(x+y)   + f(y+x)   ! f(x)+f(y)   ! g(x+y)
I(0)e^{-t}   + \frac{I(0)}{e^t}   ! 0   ! I(1)e^{-t}
2a(b+c)   + a(2b+2c)   + 2ab+2ac   ! 2ab+c
\frac{dy}{dx} = 2x   + 2x   ! \frac{y}{x} = 2x
\frac{hc}{kT}   + hc/kT   ! hcT/k
"""
CASES["pieces"] = r"""
? Simplify.
|x-50|   + |50-x|   + \sqrt{(x-50)^2}   + \max(x-50, 50-x)   ! 50-x   ! x-50
|x+1000|   ! x+1000   + \sqrt{x^2+2000x+10^6}
10^9-x   ! |x-10^9|   ! \sqrt{(x-10^9)^2}   ! \max(10^9-x, 0)
|2x-101|+|2x-102|   ! |4x-203|   + |101-2x|+2|x-51|
|x^2-101x+2550|   ! x^2-101x+2550   + |x-50||x-51|
\sqrt{x^2-600x+90000}   ! 300-x   + |x-300|
|x-0.001|   ! x-0.001
\min(x, 500)   ! x   + \frac{x+500-|x-500|}{2}
|xy|   + |x||y|   ! xy   ! x|y|
|a-b|   ! a-b   ! b-a   ! ||a|-|b||
\max(a,b,c)   + \max\{c,\max(a,b)\}   ! \max(a,b)   ! \max(b,c)   ! \max(a,c)
x   ! \arcsin(\sin x)   ! \sqrt{x^2}   + \sqrt[3]{x^3}
\sqrt{x-1}   ! \sqrt{1-x}   + (x-1)^{1/2}
\ln|x|   ! \ln x   + \frac12\ln x^2
\sqrt{x-300}\sqrt{x-400}   + \sqrt{(x-300)(x-400)}
\begin{cases} x & x \ge 0 \\ -x & x<0 \end{cases}   + |x|   ! x
\begin{cases}1,&x\le70\\2,&\text{else}\end{cases}   + \begin{cases}2&\text{if }x>70\\1&x\le70\end{cases}
\begin{cases}1,&x\le70\\2,&\text{else}\end{cases}   ! \begin{cases} 1 & x < 70 \\ 2 & x \ge 70 \end{cases}
\begin{cases}1,&x\le70\\2,&\text{else}\end{cases}   ! 1
? A triangle has sides $a$ and $b$. Find its height.
\frac{a\sqrt{b^2-a^2}}{b}   + a\sqrt{1-\frac{a^2}{b^2}}   ! a\sqrt{1-\frac{b^2}{a^2}}
"""
CASES["integer variables"] = r"""
? How many are needed for n people?
\lceil n/2 \rceil   + \lfloor (n+1)/2 \rfloor   + n-\lfloor n/2\rfloor   ! \lfloor n/2 \rfloor   ! n/2
\lceil n/2 \rceil   ! \lfloor n/2\rfloor+1
\lceil n/3 \rceil   + \left\lfloor \frac{n+2}{3} \right\rfloor   ! \lfloor (n+1)/3 \rfloor
\lfloor n/100 \rfloor   ! 0   ! \lfloor (n-1)/100 \rfloor   + \lceil (n-99)/100 \rceil
\lfloor n^2/4 \rfloor   + \lfloor n/2\rfloor\lceil n/2\rceil   ! \lfloor n/2\rfloor^2
(-1)^{n+1}   + (-1)^{n-1}   + -\cos(n\pi)   ! (-1)^n   ! 1
n \bmod 2   + \frac{1-(-1)^n}{2}   ! n \bmod 4
\frac{n(n+1)}{2}   + \sum_{k=1}^n k   + 1+2+\cdots+n   + C_{n+1}^2   + {n+1 \choose 2}   ! 2+3+\cdots+n
\frac{n(n+1)}{2}   ! \sum_{k=1}^{n-1} k
\lfloor n/2 \rfloor   + \begin{cases} n/2 & n \text{ even} \\ (n-1)/2 & n \text{ odd} \end{cases}
? Simplify for real x.
\lceil x/2 \rceil   ! \lfloor (x+1)/2 \rfloor   + -\lfloor -x/2\rfloor
\lceil x \rceil   ! \lfloor x \rfloor + 1
"""
CASES["order"] = r"""
? Find x and y if x+y=10 and x-y=4.
7,3   + x=7, y=3   + y=3, x=7   + 7, 3   + (7,3)   + (x,y)=(7,3)   ! x=3, y=7   ! y=7, x=3   ! 3, 7   ! (3,7)
7,3   ! 7 \text{ or } 3
? What are the values of $q$ and $p$?
4, 9   + p=9, q=4   ! p=4, q=9
? Give the quotient and the remainder when 47 is divided by 6.
7, 5   + 7 \text{ and } 5   + \text{remainder } 5, \text{ quotient } 7   ! 5, 7
7, 5   ! \text{quotient } 5, \text{ remainder } 7
? How old are Ann and Bo, respectively?
12, 9   + Ann: 12, Bo: 9   ! 9, 12   ! \text{Bo: } 12, \text{Ann: } 9
? List all roots in increasing order.
-1, 2, 5   + -1,2,5.0   ! 5, 2, -1
? D and E lie on AB and AC respectively. Find all possible values of DE.
2, 5   + 5, 2   + DE=5 \text{ or } DE=2
? Find the roots $x_1$ and $x_2$.
2, 5   + 5, 2   + x_1=5, x_2=2
? Give the least and the greatest value of 4+2 sin x.
2,6   + \text{minimum } 2, \text{ maximum } 6   + \text{max} = 6, \text{min} = 2   + f_{\min}=2, f_{\max}=6   ! 6, 2
2,6   ! \text{minimum } 6, \text{ maximum } 2   ! \text{at least } 2, \text{ not } 6   ! \text{minimum } 2
? The sum is ____ and the product is ____.
5; 6   + 5, 6   ! 6, 5
?
7,3   + 3, 7   ! x=3, y=7
(1,2),(3,4)   + x=3, y=4 \text{ or } x=1, y=2   + (x,y)=(3,4),(1,2)   ! x=2, y=1 \text{ or } x=3, y=4
(a) 5, (b) 7   + 5, 7   + (b) 7; (a) 5   ! 7, 5
4 \text{ cats}, 6 \text{ dogs}   + 6 \text{ dogs and } 4 \text{ cats}   + 4, 6   ! 6 \text{ cats}, 4 \text{ dogs}
b<a<c   + c>a>b   + b, a, c   ! a<b<c   ! c, a, b   ! b \le a < c
"""
CASES["percent"] = r"""
? A die shows a six 8 times in 50. How many sixes were there?
8   ! 8\%   ! 800\%   ! 8 \text{ percent}   + 8 \text{ sixes}
? What is 20% of 40?
8   ! 8\%   + 8.0
? What percent of 50 is 4?
8   + 8\%   + 8 \text{ percent}   ! 0.08\%   ! 800\%
8\%   + 8   ! 0.08   ! 0.08\%
? The price rose by ____\%.
0.5   + 0.5\%   ! 50\%
? What is the probability of two heads?
0.25   + 25\%   ! 0.25\%
25\%   + \frac14   + 25   ! 2.5
? Find the rate of interest.
6   + 6\%   ! 600\%
? Find the change.
10\% \text{ increase}   + 10\%   ! 10\% \text{ decrease}
"""
CASES["units"] = r"""
? How long does a 90 km trip take at 60 km/h?
1.5 \text{ hours}   + 90 \text{ minutes}   + 5400\text{ s}   + 1 \text{ hour } 30 \text{ minutes}   + 1.5 h   + 1.5
1.5 \text{ hours}   ! 1.5 \text{ minutes}   ! 90   ! 1.5 \text{ km}
? How many minutes are in 1.5 hours?
90 \text{ minutes}   + 90 \text{ min}   ! 1.5 \text{ hours}
90   + 90 \text{ minutes}   ! 90 \text{ seconds}
? Convert 3 km to m.
3000 \text{ m}   ! 3 \text{ km}   + 3000 \text{ metres}
? Find it.
5\text{ kJ}   + 5000\text{ J}   + 5 kJ   + 5\text{ kilojoules}   + 5000\,\mathrm{N\cdot m}   ! 5\text{ J}
5\text{ kJ}   ! 5\text{ kW}   ! 5\text{ MJ}   ! 5 J
30\text{ N}   + 30\text{ kg m/s}^2   ! 30\text{ J}   ! 30\text{ kN}   ! 30\text{ kg}   ! 30\text{ dyn}
2\text{ mW}   ! 2\text{ MW}   + 0.002\text{ W}
4\,\mu\text{F}   + 4\times10^{-6}\text{ F}   + 4 \text{ μF}   ! 4\text{ mF}   ! 4\text{ F}
3\text{ k}\Omega   + 3000\,\Omega   ! 3\,\Omega
72\text{ km/h}   + 20\text{ m/s}   + 20\,\mathrm{m}\,\mathrm{s}^{-1}   + 72\text{ kilometers per hour}   ! 72\text{ m/s}
72\text{ km/h}   ! 72\text{ mph}   ! 72\text{ km}
9.8\text{ m/s}^2   + 9.8\text{ meters per second squared}   ! 9.8\text{ m/s}
2\text{ m}^2   + 20000\text{ cm}^2   + 2\text{ square meters}   ! 200\text{ cm}^2   ! 2\text{ m}^3
25^\circ\text{C}   + 25^\circ   + 25\text{ degrees Celsius}   ! 25^\circ\text{F}   ! 25\text{ K}
7\text{ Gy}   + 7   ! 7\text{ Sv}
0.2\text{ mol}   + 200\text{ mmol}   ! 0.2\text{ mmol}   ! 0.2\text{ mol/L}
\$0.50   + 50\text{ cents}   ! 0.5\text{ cents}
5\text{ km north}   + 5\text{ km}   ! 5\text{ km south}
36\pi\text{ cm}^3   + 36\pi   + 36\pi cm^3   ! 36\pi\text{ cm}^2
15\text{th day}   + 15   + \text{Day } 15   ! 16
? In a triangle cos C = 1/2. Find angle C.
\frac{\pi}{3}   + 60^\circ   + 60 \text{ degrees}   + \frac{\pi}{3}\text{ rad}   ! 60   ! 30^\circ
\frac{\pi}{3}   ! \frac{\pi}{3}^\circ
60^\circ   + \frac{\pi}{3}   + \frac{\pi}{3}\text{ radians}   + 60   ! 60\text{ rad}   ! \frac{\pi}{6}
22.5^\circ   + 22^\circ 30'   ! 22^\circ 5'
? Convert $60^\circ$ to radians.
\frac{\pi}{3}   ! 60^\circ
? Give the angle in degrees.
60^\circ   ! \frac{\pi}{3}
"""
CASES["bound variables"] = r"""
? Find all functions f with f(x+y)=f(x)+y for real x and y.
f(t)=3t   + f(x)=3x   + f(u) = u \cdot 3   + 3x   ! f(x)=3t   ! f(x)=2x   ! g(x)=3x
f(x,y)=x-y   + f(a,b)=a-b   + f(y,x)=y-x   ! f(y,x)=x-y
f(t)=t+a   + f(x)=x+a   + f(x)=x+c   ! f(a)=2a   ! f(x)=x+y
f(x)=x+3   + f(x)=x+3 \text{ for all } x \in \mathbb{R}   + f(x)=x+3,\ \forall x
f(x)=x+3   + f(x)=x+3 \text{ for every real number } x   + y=x+3
f(x)=x+3   ! f(x)=x+3 \text{ for all } x>5   ! f(x)=x+3 \text{ for all } x\in\mathbb{Q}   ! f(x)=x+3 \text{ for no } x
f(x)=x+3   ! f(x)=x+3 \text{ for some } x
f(x)=0, f(x)=x   + f(x)=x \text{ for all } x \text{ or } f(x)=0 \text{ for all } x   ! f(x)=x \text{ for all } x
f(x)=cx   + f(x)=ax \text{, where } a \text{ is a constant}   + f(x)=kx, k\in\mathbb{R}   ! f(x)=x   ! f(x)=cx+d
? Solve $\cos x = 0$.
x=\frac{\pi}{2}+k\pi   + \frac{(2n+1)\pi}{2}, n\in\mathbb{Z}   + x=k\pi-\frac{\pi}{2}\ (k\in Z)
x=\frac{\pi}{2}+k\pi   + \{x \mid x=\frac{\pi}{2}+m\pi, m\in\mathbb{Z}\}
x=\frac{\pi}{2}+k\pi   ! \frac{\pi}{2}+2k\pi   ! \frac{\pi}{2}+k\pi, k\in\mathbb{R}
x=\frac{\pi}{2}+k\pi   ! \frac{\pi}{2}+k\pi, k\in\mathbb{N}   ! \frac{\pi}{2}
[2k\pi, 2k\pi+\pi], k\in\mathbb{Z}   + [2n\pi,(2n+1)\pi]   + 2k\pi\le x\le 2k\pi+\pi   ! [2k\pi-\pi, 2k\pi]
? Find the general term.
a_n=2n+1   + a_k=2k+1   + a_n=2n+1 \ (n\ge 1)   + 2n+1, n\in\mathbb{N}^*   ! a_n=2n-1   ! a_n=2n+1\ (n\ge 2)
\sum_{k=1}^n k^2   + \sum_{j=1}^n j^2   + \sum_{j=0}^{n-1}(j+1)^2   ! \sum_{j=1}^n k^2
\sum_{n=0}^\infty \frac{x^n}{n!}   + \sum_{k=1}^\infty \frac{x^{k-1}}{(k-1)!}   ! \sum_{k=1}^\infty \frac{x^k}{k!}
\int_0^1 e^{x^2}dx   + \int_0^1 e^{t^2}\,dt   ! \int_0^2 e^{t^2}\,dt
? Find the area in terms of $m$ and $n$.
2m+n   ! 2n+m   ! 2k+n
"""
CASES["constants"] = r"""
? Integrate.
x^2+C   + x^2+c   + C+x^2   + x^2+K   + x^2+C_1   + x^2+1+C   + x^2+C \text{, where } C \text{ is a constant}   ! x^2
x^2+C   ! x^2+Cx   ! Cx^2   ! x^2+x+C
\frac{\sin^2 x}{2}+C   + -\frac{\cos^2 x}{2}+C   + -\frac{\cos 2x}{4}+c   ! \frac{\cos^2 x}{2}+C
\ln|x|+C   + \ln|2x|+C   ! \ln|x+2|+C   ! 2\ln|x|+C
x^3   + x^3+C   ! x^2+C
? Solve $y''=y$.
y=c_1e^x+c_2e^{-x}   + y=C_2e^x+C_1e^{-x}   + y(x)=Ae^{x}+Be^{-x}   ! y=c_1e^x+c_1e^{-x}   ! y=c_1e^x+c_2e^{-2x}
? Expand in terms of $x$ and $c$.
x^2+c   ! x^2+C   ! x^2+c+1
"""
CASES["sets"] = r"""
? Find the range.
a \le 0 \text{ or } a = 3   + (-\infty,0]\cup\{3\}   + \{3\}\cup(-\infty,0]   + a=3, a\le0   ! (-\infty,0)\cup\{3\}
a \le 0 \text{ or } a = 3   ! (-\infty,0]   ! (-\infty,3]
x \ne 1   + (-\infty,1)\cup(1,\infty)   + \mathbb{R}\setminus\{1\}   + x<1 \text{ or } x>1
x \ne 1   + \text{all real numbers except } 1   ! x \ne -1   ! \mathbb{R}   ! 1
x>0 \text{ and } x\ne2   + (0,2)\cup(2,\infty)   + (0,\infty)-\{2\}   + \{x \mid x>0, x\ne2\}   ! (0,\infty)
x \ne \pm 2   + x\ne2, x\ne-2   + x \ne -2, 2   ! x\ne2
(-\infty,-2)\cup(2,\infty)   + |x|>2   + x<-2, x>2   + (-\infty,-2) \text{ and } (2,\infty)   ! |x|\ge2
(-\infty,-2)\cup(2,\infty)   ! x<-2 \text{ and } x>2   ! x<-2 \text{ or } y>2
[0,2]   + [0,1)\cup[1,2]   ! [0,1] \text{ or } [0,2]   ! [0,1)\cup(1,2]   ! 0\le x\le2, x\in\mathbb{Z}
x>1   ! x>0, x>1   ! y>1   ! 2x>2   + \text{Range: } (1,\infty)
y>2x+3   + y-2x>3   + 2x+3<y   ! y-2x<3   ! y\ge2x+3
(1,1),(1,-1),(-1,1),(-1,-1)   + (\pm1,\pm1)   + (1,\pm1),(-1,\pm1)   ! (\pm1,\mp1)   ! (\pm1,1)
(1,-1),(-1,1)   + (\pm1,\mp1)   ! (\pm1,\pm1)
(1,1,2),(1,2,1),(2,1,1)   + (1,1,2) \text{ and its permutations}   ! (1,2,2) \text{ and permutations}
\text{infinitely many}   + \infty   + \text{Infinite}   ! -\infty   ! \text{finitely many}
\text{infinitely many}   ! \text{not infinitely many}
\frac{x^2}{4}+y^2=1 \ (x\ne\pm2)   + x^2+4y^2=4, x\ne\pm2   ! x^2+4y^2=4   ! x^2+4y^2=4\ (x\ne0)
"""
CASES["names and odd symbols"] = r"""
? Find the value of $x+y$, and the remainder modulo 5.
S_{\max}=n^2+n   + n(n+1)   + S_{max}=n+n^2   ! n^2   ! S_{\min}=n^2+n
V_{\text{min}}=4   + 4   ! 5
\angle ABC=30^\circ   + 30   ! 60
x+y=7   + 7   ! 8
x-y=7   ! 7
3   + 3 \pmod 5   ! 3 \pmod 7
3L_{\odot}   + L_\odot\cdot3   ! 3L   ! 3M_{\odot}
\frac14E_1+\frac34E_2   + \frac{E_1+3E_2}{4}   ! \frac{E_2+3E_1}{4}
\gamma mc^2   + mc^2\gamma   ! 0.5772156649mc^2
\frac{x_1+x_2+\cdots+x_n}{n}   + \frac1n\sum_{i=1}^n x_i   + \frac{1}{n}(x_1+\dots+x_n)   ! \frac{x_2+x_3+\cdots+x_n}{n}
1+3+\cdots+n   + 1+3+\ldots+n+0   ! 4+\cdots+n   ! \frac{n(n+1)}{2}
a \star b \to \aleph_0   + a\star b\to\aleph_0   ! b \star a \to \aleph_0
\frac12\vec a+\vec b   + \mathbf{b}+\frac{\mathbf{a}}{2}   ! \vec a+\frac12\vec b
0   ! 0 \text{ is wrong}   ! not 0   ! \text{nicht } 0   ! 0 or not
\text{The function } f(x) \text{ is odd.}   + odd   ! even
\text{Yes, it can be done.}   + Yes   ! No
\text{only } x=4   + 4   ! 0
\text{at most } 4   ! 4
? Ada and Ben play a game. Who wins the game?
\text{The second player wins.}   + \text{second player}   ! \text{first player}   ! \text{wins}
\text{Ben wins the game.}   + Ben   ! Ada
\text{Ben does not win.}   ! Ben
"""
CASES["other notations"] = r"""
? Find it.
x_1=1, x_2=-3   + x=-3 \text{ or } x=1   + x_1=-3, x_2=1   ! y=1 \text{ or } y=-3
f(x)=x^2-1\ (x\ge1)   + f(x)=x^2-1 \text{ for } x\ge1   ! f(x)=x^2-1   ! x^2-1, x>1
\left[\frac{n}{2}\right]   + \lfloor n/2\rfloor   ! \frac{n}{2}
x=\pi k, k\in Z   + \pi k   + n\pi, n \in \mathbb{Z}   ! 2\pi k
[0,1[   + [0,1)   ! [0,1]
\frac13   + 0.333...   + 0.(3)   ! 0.33...
2.5 \text{ hours}   + 2 \text{ hours and } 30 \text{ minutes}   ! 2 \text{ hours or } 30 \text{ minutes}
①③   + 1, 3   ! 13
\frac{\sqrt2}{2} \text{ or } \frac{1}{\sqrt2}   + 2^{-1/2}
Yes   + \text{Yes, it is stable}   ! \text{Yes, or maybe no}   ! \text{Yes, no}
? A stone falls from a height $h$. Find its speed.
v=\sqrt{2gh}   + \sqrt{2hg}   ! \sqrt{2wh}
? What is half of 24? $\textbf{(A)}\ 6 \qquad\textbf{(B)}\ 12 \qquad\textbf{(C)}\ \frac{1}{2}$
B   + 12   + \textbf{(B)}\ 12   + \text{(B)}   ! 6   ! C   ! \textbf{(B)}\ 6   ! \textbf{(A)}\ 12   ! B, C
12   + B   + (B) 12   ! A   ! (A) 12
? Which is it? A) a dilation B) a shift C) a turn
A   + A) a dilation   + \text{dilation}   ! A) or B)   ! \text{a shift}
"""
CASES["rounding"] = r"""
? A car covers 1587 m in 52 s. What is its speed?
30.52   + \frac{1587}{52}   + 30.519   + 30.5   ! 30.51   ! 31   ! 30.6   ! \frac{1588}{52}
\frac{1587}{52}   ! 30.52
18.75   ! 18.8   ! \frac{319}{17}
18.8   + \frac{319}{17} \approx 18.8   ! \frac{319}{17}   ! \frac{300}{17} \approx 18.8
\sqrt{5} \approx 2.24   + 2.24   + \sqrt5   ! 2.2
? What is 3.21 times 4.3?
13.803   ! 13.8   ! 13.8031
? Find the speed to two decimal places.
30.52   ! 30.5   ! 30.519
"""
CASES["restating"] = r"""
? What is 50 + 7?
57   ! 50 + 7   ! 7+50   ! (50+7)   ! 50+7+0   ! 56+1   ! \frac{114}{2}   + 50+7=57   + 57.0   ! x = 50+7
? What is 12 times 4?
48   ! 12\times4
? Compute $\binom{10}{3}$.
120   ! \binom{10}{3}   ! \frac{10!}{3!7!}
? Simplify $\frac{6}{8}$.
\frac34   ! \frac68   + 0.75   + 3/4
? Simplify $\sqrt{8}$.
2\sqrt2   ! \sqrt8   ! 1\cdot\sqrt{8}   + \sqrt2\cdot2   + 2^{3/2}
? Factor x^2 - 1.
(x-1)(x+1)   ! x^2-1   ! -1+x^2   + (1+x)(x-1)
? Expand $(x+1)^2$.
x^2+2x+1   ! (1+x)^2   + 1+2x+x^2
? Find $\cos 15^\circ$.
\frac{\sqrt6+\sqrt2}{4}   ! \cos15^\circ   + \frac{\sqrt6}{4}+\frac{\sqrt2}{4}
? Solve $2x+1=11$.
x=5   ! 2x+1=11   ! 2x=10   + 5   + 5=x
? Solve $|x|<1$.
(-1,1)   ! |x|<1   + -1<x<1
? Write 0.75 as a fraction.
\frac34   ! 0.75
? Evaluate $\int_0^1 2x\,dx$.
1   ! \int_0^1 2x\,dx
? Tom has 50 marbles and finds 7. How many has he now?
57   + 50+7
? How many subsets has a set of 10 elements?
1024   + 2^{10}
? Which is larger, $2^{10}$ or $10^3$?
2^{10}   + 1024   + 2^{10}
"""


def cases():
    for kind, table in CASES.items():
        question = ""
        for line in table.strip().splitlines():
            if line.startswith("?"):
                question = line[1:].strip()
                continue
            gold, *answers = re.split(r" {2,}", line)
            yield pytest.param(question, gold, {each[2:]: each[0] == "+" for each in answers}, id=f"{kind}: {gold:.30}")


@pytest.fixture(scope="module")
def verifier():
    math = build_verifier("math")
    yield math
    math.close()


def paid(verifier, task, answer):
    return score(verifier, task, rf"So we get $\boxed{{{answer}}}$.").correct


@pytest.mark.parametrize(("question", "gold", "labels"), list(cases()))
def test_right_answers_and_near_misses(verifier, question, gold, labels):
    task = Task(question, gold)
    assert verifier.task_problem(task) is None and paid(verifier, task, gold)
    assert [answer for answer, label in labels.items() if paid(verifier, task, answer) is not label] == []


@given(st.integers(-(10**7), 10**7), st.integers(1, 999))
def test_a_fold_is_found_wherever_it_is(verifier, offset, slope):
    task, inside = Task("", f"|{slope}x+({offset})|"), f"{slope}x+({offset})"
    assert [paid(verifier, task, each) for each in (inside, f"-({inside})", f"|-({inside})|")] == [False, False, True]


@pytest.mark.parametrize(
    "gold", ["proof", "Proof.", r"\text{proof}", "notfound", "Not found", "N/A", "null", "?", "略"]
)
def test_a_placeholder_is_left_out_and_pays_nothing(verifier, gold):
    assert isinstance(verifier.answer_problem(gold), NoGold)
    assert score(verifier, gold, rf"\boxed{{{gold}}}").status == "error"


@pytest.mark.parametrize("gold", ["None", "undefined", "n/a", "<", r"\{\}", "no solution"])
def test_an_answer_that_looks_like_a_placeholder_is_kept(verifier, gold):
    assert verifier.answer_problem(gold) is None and paid(verifier, Task("", gold), gold)


def test_a_gold_that_json_damaged_is_reported_and_still_read(verifier):
    assert "double each backslash" in verifier.answer_problem("\frac{1}{2}")
    assert paid(verifier, Task("", "\frac{1}{2}"), "0.5") and paid(verifier, Task("", r"\\frac{\\pi}{2}"), r"\pi/2")


@pytest.mark.parametrize(
    ("gold", "row", "right", "wrong"),
    [
        ("12.6", {"error": "1e-1"}, r"4\pi", "12.4"),
        ("12.6", {"error": 0.1}, "12.57", "12.71"),
        ("100", {"tolerance": 2}, "102", "103"),
        ("100", {"error": 1}, "100.0", "101"),
        ("100", {"error": "timed out"}, "100.0", "101"),
        ("1.5, 20", {"error": "1e-2,1", "is_multiple_answer": True}, "21, 1.51", "1.6, 20"),
        ("100,200", {"is_multiple_answer": True}, "200, 100", "100200"),
        ("60", {"unit": r"^{\circ}"}, r"\frac{\pi}{3}", r"60\text{ rad}"),
        ("3", {"unit": "$cm^2$"}, r"300\text{ mm}^2", r"3\text{ m}^2"),
        ("8", {"unit": "%"}, r"8\%", r"0.08\%"),
        ("8", {"unit": "Fractions"}, r"8\text{ m}", "9"),
    ],
)
def test_a_rows_own_columns_count(verifier, gold, row, right, wrong):
    task = Task("Find it.", gold, row)
    assert (paid(verifier, task, right), paid(verifier, task, wrong)) == (True, False)


def test_a_tolerance_that_is_no_number_is_an_error(verifier):
    assert "tolerance" in score(verifier, Task("", "1", {"tolerance": "small"}), r"\boxed{2}").reason


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("1.6", "1.5756", "1.66"),
        ("4.5e33", r"4.47\times10^{33}", r"4.6\times10^{33}"),
        ("41.8", r"41.81^\circ", "41.9"),
        ("0.33", r"\frac13", "0.34"),
        ("6630", "6628", "6640"),
        ("10", "10.04", "11"),
        ("1e-5", "1.1e-5", "5e-6"),
    ],
)
def test_rounded_golds_pay_what_rounds_to_them(gold, right, wrong):
    math = build_verifier({"name": "math", "rounded_golds": True})
    assert (paid(math, Task("", gold), right), paid(math, Task("", gold), wrong)) == (True, False)


@pytest.mark.parametrize(
    ("request_", "reply"),
    [
        ("End with a line of the form Answer: $Answer.", "First \\boxed{3}.\nAnswer: $7$"),
        ('Put it on its own line after "Answer:".', "Answer: \\boxed{7}"),
        ('Put it on its own line after "Answer:".', "**Answer:**\n\\[\n\\boxed{7}\n\\]"),
        ('Output the final answer after "####".', "#### Working\nAdd them.\n#### 7"),
    ],
)
def test_the_format_that_a_prompt_asks_for_is_read(verifier, request_, reply):
    task = Task(f"How many? {request_}", "7")
    assert score(verifier, task, reply).correct and score(verifier, task, r"\boxed{7}").correct
    assert not score(verifier, task, reply.replace("7", "8")).correct
    assert verifier.instruction_for(task) == ""


@pytest.mark.parametrize("prompt", ["Question: How many?\nAnswer:", "#### Problem\nHow many?", "How many?"])
def test_a_prompt_that_asks_for_no_format_gets_the_box(verifier, prompt):
    assert verifier.instruction_for(Task(prompt, "7")) == verifier.instruction
    assert not score(verifier, Task(prompt, "7"), "Answer: 7\n#### 7").correct


@pytest.mark.parametrize(
    ("reply", "is_paid"),
    [
        (r"Es ist \boxed{6} oder \boxed{7}.", False),
        (r"Ответ: \boxed{6} или \boxed{7}", False),
        (r"\boxed{6}。或者\boxed{7}", False),
        (r"\boxed{6}. Es könnte auch \boxed{7} sein.", False),
        (r"La réponse est \boxed{6}. La réponse est \boxed{7}.", False),
        ("答案: \\boxed{6}\n答案: \\boxed{7}", False),
        ("Option 1: \\boxed{6}\nOption 2: \\boxed{7}", False),
        (r"Es ist \boxed{7} oder 8.", False),
        (r"答案是\boxed{7}或8。", False),
        (r"\boxed{6}. Nein, \boxed{7}.", True),
        (r"Der Radius ist \boxed{3}. Die Antwort ist \boxed{7}.", True),
        (r"半径是\boxed{3}。所以答案是\boxed{7}。", True),
        ("Step 1: \\boxed{3}\nStep 2: \\boxed{7}", True),
        (r"x is \boxed{3}. y is \boxed{7}.", True),
        (r"There are \boxed{7} by 2030.", True),
        (r"It takes \boxed{7} in 2 steps.", True),
    ],
)
def test_hedges_are_told_from_working_in_any_language(verifier, reply, is_paid):
    assert score(verifier, Task("How many will there be in 2030?", "7"), reply).correct is is_paid


def test_hardverify(verifier, public_data):
    rows = read_jsonl(public_data("hardverify/even_rows.jsonl"))
    tasks = [(Task(row["question"], row["ground_truth"]), row) for row in rows]
    refused = [row["id"] for task, row in tasks if not paid(verifier, task, row["fn_output"])]
    causes = {  # These are model-labelled.
        "the label is doubtful, since the answer gives one of two values": [122],
        "the answer is another number, as 300 is for 299.94, though a better one in 196 and 248": [192, 196, 248],
        "the gold is damaged, as `221,$8` is for 221/8": [44, 86],
        "the gold 6.01 is cut short, and the exact 6 1/64 rounds to 6.02": [198],
        "the label is doubtful, since 85.71 is 600/7 rounded and the question asks for no rounding": [34],
        "the answer has an open interval for a closed one": [230],
        "the answer is right in other words, or is another right construction": [76, 146, 154, 184],
    }
    assert sorted(refused) == sorted(row for ids in causes.values() for row in ids)
    # Row 52's "wrong" answer is the gold's five values in another order.
    assert [row["id"] for task, row in tasks if paid(verifier, task, row["tn_output"])] == [52]


def test_the_reward_cases(verifier, public_data):
    rows = [row for row in read_jsonl(public_data("../cases/rewards.jsonl")) if row["kind"].startswith("math_")]
    verdicts = [score(verifier, Task(row["question"], row["answer"]), row["response"]).correct for row in rows]
    assert verdicts == [row["correct"] for row in rows]
